package dev.cairn.cli;

import dev.cairn.cli.internal.CairnCommand;

/**
 * The {@code cairn} command.
 *
 * <pre>{@code
 * java -jar cairn.jar put ./model s3://bucket/exp-7 --step 1200
 * java -jar cairn.jar get s3://bucket/exp-7 latest ./restored
 * }</pre>
 */
public final class Cairn {
  private Cairn() {}

  /**
   * Runs the command and ends the JVM. The exit status is 0 on success, 1 on a failure or damage,
   * and 2 on wrong usage.
   */
  public static void main(String[] args) {
    // Picocli would otherwise load classes for types that no option has.
    System.setProperty("picocli.converters.excludes", "java[.](sql|time)[.].*");
    System.setProperty("picocli.disable.closures", "true");
    System.exit(CairnCommand.run(args));
  }
}
