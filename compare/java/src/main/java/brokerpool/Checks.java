package brokerpool;

import java.time.Duration;
import java.util.Objects;

/** Assertions, whose failures reach the Go test as the answer to its order. */
final class Checks {
  /** How many milliseconds to wait for a message that should come. */
  static final long PATIENCE = Duration.ofSeconds(30).toMillis();

  private Checks() {}

  static <T> T arrived(T message) {
    expect("a message in time", true, message != null);
    return message;
  }

  static <T> T as(Class<T> type, Object value) {
    expect("a " + type.getSimpleName() + " in " + value, true, type.isInstance(value));
    return type.cast(value);
  }

  static void expect(String what, Object want, Object got) {
    if (!Objects.equals(want, got)) {
      throw new AssertionError(what + ": got " + got + ", want " + want);
    }
  }
}
