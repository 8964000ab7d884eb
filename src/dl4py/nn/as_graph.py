"""A network as a SameDiff."""

from collections.abc import Iterable

from dl4py.graph import Constant
from dl4py.graph.copying import copied
from dl4py.graph.walks import ancestry
from dl4py.nn.assembly import SCORE, Assembly, labels_name
from dl4py.nn.dropout import CLOCK
from dl4py.pipeline.metadata import ImageType
from dl4py.runtime import to_numpy
from dl4py.samediff import SameDiff
from dl4py.train.config import TrainingConfig
from dl4py.train.controls import Controls
from dl4py.train.model import Model


def as_samediff(network: Model, assembly: Assembly) -> SameDiff:
    """The graph without masks, with copies of the variables, the counters and the updater state."""
    configuration, source, trainer = assembly.configuration, assembly.graph, network._trainer
    losses = [SCORE] if assembly.objectives else []
    sd = SameDiff(seed=trainer.state.seed, device=str(trainer.variables.device))
    sd.precision = trainer.variables.precision
    ends = [*configuration.inputs, *configuration.vertices, *trainer.variables, *losses]
    sd._graph = copied(
        source, nodes=ancestry(source, [*map(source.__getitem__, ends), *source.updates.values()])
    )
    for name, tensor in trainer.variables.items():
        sd._variables.assign(name, to_numpy(tensor), source[name].dtype)
    sd._frozen = set(trainer.variables) - set(trainer.rules)
    fix_statistics(sd, (x.name for x in assembly.parameters if x.role == "state"))
    sd.set_outputs(*configuration.outputs)
    sd.set_loss_variables(*losses)
    if config := _training_config(assembly, network._policy.controls):
        sd.training_config = config
        sd._continue_as(network)
    sd._copy_metadata(network)
    first, *others = configuration.inputs.values()
    if first.image and not others:  # which a flat placeholder does not show
        sd._images = sd._images._replace(type=ImageType(*first.image, "NCHW"))
    return sd


def fix_statistics(sd: SameDiff, names: Iterable[str]) -> None:
    """Those that nothing updates become plain constants, which no unfreezing can train."""
    for name in sd._frozen.intersection(names) - sd._graph.updates.keys():
        sd._graph[name].producer.op = Constant(to_numpy(sd._variables.pop(name)))
        sd._frozen.remove(name)


def _training_config(assembly: Assembly, controls: Controls) -> TrainingConfig | None:
    """Only where one configuration trains the graph exactly as the network would train."""
    configuration, rules = assembly.configuration, set(assembly.rules.values())
    is_plain = not (configuration.tbptt_length or configuration.unsupported_optimizer)
    if len(rules) != 1 or not assembly.objectives or not is_plain or CLOCK in assembly.graph.values:
        return None
    [rule] = rules
    if rule.layer or rule.pretrain_only:
        return None
    return TrainingConfig(
        updater=rule.updater,
        features=list(configuration.inputs),
        labels=[*map(labels_name, assembly.objectives)],
        l1=rule.regularization.l1,
        l2=rule.regularization.l2,
        weight_decay=rule.regularization.weight_decay,
        **vars(controls),
    )
