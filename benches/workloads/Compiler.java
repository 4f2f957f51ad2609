import java.time.Instant;
import java.util.spi.ToolProvider;
import java.util.stream.IntStream;

/** Compiles a source file again and again on two threads. Arguments: the file, and the seconds to go on for. */
public class Compiler {
    public static void main(String[] arguments) {
        Instant end = Instant.now().plusSeconds(Integer.parseInt(arguments[1]));
        ToolProvider javac = ToolProvider.findFirst("javac").orElseThrow();
        IntStream.range(0, 2).mapToObj(number -> new Thread(() -> {
            while (Instant.now().isBefore(end)) {
                javac.run(System.out, System.err, "-d", "classes-" + number, arguments[0]);
            }
        })).forEach(Thread::start);
    }
}
