package reference;

import java.io.ByteArrayOutputStream;
import java.lang.reflect.InvocationTargetException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.deeplearning4j.nn.api.Model;
import org.nd4j.linalg.api.ndarray.INDArray;

/** Compiles and runs Java that a test holds as text, so that a case reads as one piece. */
final class Snippets {
    private static final String IMPORTS = Stream.of(
                    "java.io.*", "java.util.*", "org.nd4j.autodiff.samediff.*",
                    "@nn.conf.*", "@nn.conf.constraint.*", "@nn.conf.distribution.*", "@nn.conf.dropout.*",
                    "@nn.conf.graph.*", "@nn.conf.graph.rnn.*", "@nn.conf.inputs.*", "@nn.conf.layers.*",
                    "@nn.conf.layers.convolutional.*", "@nn.conf.layers.misc.*", "@nn.conf.layers.objdetect.*",
                    "@nn.conf.layers.recurrent.*", "@nn.conf.layers.util.*", "@nn.conf.layers.variational.*",
                    "@nn.conf.ocnn.*", "@nn.conf.preprocessor.*", "@nn.conf.weightnoise.*",
                    "@nn.api.OptimizationAlgorithm", "@nn.graph.ComputationGraph", "@nn.multilayer.*",
                    "@nn.transferlearning.*", "@nn.weights.*", "@util.ModelSerializer",
                    "#activations.*", "#activations.impl.*", "#api.buffer.DataType", "#api.ndarray.INDArray",
                    "#dataset.DataSet", "#dataset.MultiDataSet", "#dataset.api.preprocessor.*", "#factory.Nd4j",
                    "#learning.config.*", "#learning.regularization.*", "#lossfunctions.impl.*",
                    "#lossfunctions.LossFunctions.LossFunction", "#schedule.*",
                    "org.datavec.api.records.reader.impl.csv.*", "org.datavec.api.split.*",
                    "org.datavec.image.loader.*", "org.datavec.image.transform.*", "org.datavec.api.util.ndarray.*",
                    "org.bytedeco.opencv.global.opencv_imgproc")
            .map(name -> "import " + name.replace("@", "org.deeplearning4j.").replace("#", "org.nd4j.linalg.") + ";")
            .collect(Collectors.joining());

    private int count;

    /** An expression, or statements with a return. It sees {@code model} and {@code arrays}. */
    Object evaluate(String code, Model model, INDArray[] arrays) throws Exception {
        String name = "Snippet" + count++;
        String type = model == null ? Model.class.getName() : model.getClass().getName();
        String body = code.contains("return ") ? code : "return " + code + ";";
        Path folder = Files.createTempDirectory(name);
        Path source = Files.writeString(folder.resolve(name + ".java"), """
                %s public class %s { public static Object run(%s model, INDArray[] arrays) throws Exception {
                %s
                }}""".formatted(IMPORTS, name, type, body));
        var messages = new ByteArrayOutputStream();
        if (ToolProvider.getSystemJavaCompiler().run(null, messages, messages, "-proc:none", source.toString()) != 0) {
            throw new IllegalArgumentException(messages.toString());
        }
        var loader = new URLClassLoader(new URL[] {folder.toUri().toURL()}, getClass().getClassLoader());
        Class<?> parameter = model == null ? Model.class : model.getClass();
        try {
            return loader.loadClass(name).getMethod("run", parameter, INDArray[].class).invoke(null, model, arrays);
        } catch (InvocationTargetException error) {
            throw error.getCause() instanceof Exception cause ? cause : error;
        }
    }
}
