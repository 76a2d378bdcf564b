package brokerpool;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * The Java half of jvm_test.go. Each line of input is an order, with tabs between its words, and
 * gets one line in answer: "ok" and the result, or "error" and why.
 */
interface Orders {
  /** Carries out one order, and returns its result. */
  String obey(String[] order) throws Exception;

  /** Answers orders until the input ends, and then ends the process. */
  static void serve(Orders peer) throws IOException {
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = lines.readLine()) != null; ) {
      try {
        System.out.println("ok " + peer.obey(line.split("\t", -1)));
      } catch (Exception | AssertionError e) {
        e.printStackTrace();
        System.out.println("error " + e.toString().replace('\n', ' '));
      }
    }
    System.exit(0); // the clients' threads are not daemons
  }
}
