import org.apache.activemq.broker.BrokerFactory;

/** Runs ActiveMQ on activemq.xml in the working directory. The broker stops itself at SIGTERM. */
public class RunActiveMQ {
    public static void main(String[] args) throws Exception {
        BrokerFactory.createBroker("xbean:file:activemq.xml", true).waitUntilStopped();
    }
}
