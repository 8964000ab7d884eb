import java.io.File;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Scanner;
import java.util.zip.ZipFile;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.api.NeuralNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;

/** For each number on standard input, fits that many batches and prints their scores. */
public final class Fit {
    public static void main(String[] arguments) throws Exception {
        Model model;
        try (var zip = new ZipFile(arguments[0])) {
            var json = new String(zip.getInputStream(zip.getEntry("configuration.json")).readAllBytes());
            model = json.contains("\"vertices\"")
                    ? ModelSerializer.restoreComputationGraph(arguments[0], false)
                    : ModelSerializer.restoreMultiLayerNetwork(arguments[0], false);
        }
        var arrays = new HashMap<String, INDArray>();
        try (var zip = new ZipFile(new File(arguments[1]))) {
            for (var entry : zip.stream().toList()) {
                var name = entry.getName().replace(".npy", "");
                arrays.put(name, Nd4j.createNpyFromByteArray(zip.getInputStream(entry).readAllBytes()).dup());
            }
        }
        for (var counts = new Scanner(System.in); counts.hasNextInt(); ) {
            var scores = new ArrayList<Double>();
            for (int i = 0, count = counts.nextInt(); i < count; i++) {
                var batch = new DataSet(arrays.get("x" + i), arrays.get("y" + i), null, arrays.get("mask" + i));
                ((NeuralNetwork) model).fit(batch);
                scores.add(model.score());
            }
            System.out.println("\nscores " + scores);
        }
        System.exit(0);
    }
}
