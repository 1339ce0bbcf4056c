package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;

/** What the build has made, and the JDK's tools. */
final class Build {
  private Build() {}

  /**
   * Returns the artifact ids of the libraries: all in the bill of materials but the command and the
   * bundle.
   */
  static List<String> libraries() throws IOException {
    return Pattern.compile("<dependency>.*?<artifactId>(.*?)<", Pattern.DOTALL)
        .matcher(Files.readString(Path.of("../../checkpoint-bom/pom.xml")))
        .results()
        .map(match -> match.group(1))
        .filter(artifact -> !artifact.matches("checkpoint-(cli|bundle)"))
        .toList();
  }

  /** Packs a library's classes, since {@code mvn test} builds no jars. */
  static Path pack(String library, Path jar) {
    tool(
        "jar",
        "--create",
        "--file",
        jar,
        "-C",
        Path.of("../..", library, "target", "classes"),
        ".");
    return jar;
  }

  /** Runs one of the JDK's tools, which must succeed. */
  static void tool(String name, Object... arguments) {
    ByteArrayOutputStream said = new ByteArrayOutputStream();
    PrintStream out = new PrintStream(said, true, UTF_8);
    String[] words = Arrays.stream(arguments).map(String::valueOf).toArray(String[]::new);
    int status = ToolProvider.findFirst(name).orElseThrow().run(out, out, words);
    assertThat(status).as("%s said: %s", name, said.toString(UTF_8)).isZero();
  }

  /** Returns the command for a JVM that has nothing of this one's class path. */
  static List<String> java(Object... arguments) {
    Path java = Path.of(System.getProperty("java.home"), "bin", "java");
    return Stream.concat(
            Stream.of(java, "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            Arrays.stream(arguments))
        .map(String::valueOf)
        .toList();
  }

  /** Returns the value for an option such as {@code -cp}. */
  static String searchPath(List<Path> entries, Path... more) {
    return Stream.concat(entries.stream(), Arrays.stream(more))
        .map(Path::toString)
        .collect(joining(File.pathSeparator));
  }

  static Path sourceOf(Class<?> program) {
    return Path.of("src/test/java", program.getName().replace('.', '/') + ".java");
  }
}
