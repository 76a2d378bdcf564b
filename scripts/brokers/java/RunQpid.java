import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.qpid.server.SystemLauncher;

/**
 * Runs Qpid Broker-J on qpid.json in the working directory, and creates the file "started" once
 * its virtual host is open. The broker stops itself at SIGTERM.
 */
public class RunQpid {
    public static void main(String[] args) throws Exception {
        new SystemLauncher().startup(Map.of(
                "type", "Memory",
                "initialConfigurationLocation", Path.of("qpid.json").toUri().toString()));
        Files.createFile(Path.of("started"));
        Thread.currentThread().join();
    }
}
