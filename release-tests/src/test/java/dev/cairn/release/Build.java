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
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;
import java.util.zip.ZipFile;

/**
 * The library jars of one version, by artifact id: today's, or those of a release.
 *
 * <p>Every directory under {@code releases} is a release. {@code bin/record-release} adds one.
 */
record Build(String version, Map<String, Path> jars) {
  /** Returns the artifact ids of the libraries: all in the bill of materials but the command. */
  static List<String> libraries() throws IOException {
    return Pattern.compile("<dependency>.*?<artifactId>(.*?)<", Pattern.DOTALL)
        .matcher(Files.readString(Path.of("../checkpoint-bom/pom.xml")))
        .results()
        .map(match -> match.group(1))
        .filter(artifact -> !artifact.equals("checkpoint-cli"))
        .toList();
  }

  static List<Build> releases() throws IOException {
    List<Build> releases = new ArrayList<>();
    for (Path directory : children(Path.of("releases"))) {
      String version = directory.getFileName().toString();
      Map<String, Path> jars = new TreeMap<>();
      for (Path jar : children(directory)) {
        jars.put(jar.getFileName().toString().replace("-" + version + ".jar", ""), jar);
      }
      releases.add(new Build(version, jars));
    }
    return releases;
  }

  /** Packs today's classes into a directory, since {@code mvn test} builds no jars. */
  static Build today(Path directory) throws IOException {
    Map<String, Path> jars = new TreeMap<>();
    for (String library : libraries()) {
      jars.put(
          library,
          pack(Path.of("..", library, "target", "classes"), directory.resolve(library + ".jar")));
    }
    return new Build("today", jars);
  }

  /** Returns this version's jars and other projects' libraries, with no other class of Cairn. */
  List<Path> classPath() throws IOException {
    List<Path> path = new ArrayList<>(jars.values());
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
      if (entry.endsWith(".jar")) {
        try (ZipFile jar = new ZipFile(entry)) {
          if (jar.getEntry("dev/cairn/") == null) {
            path.add(Path.of(entry));
          }
        }
      }
    }
    return path;
  }

  @Override
  public String toString() {
    return version;
  }

  static Path pack(Path classes, Path jar) {
    tool("jar", "--create", "--file", jar, "-C", classes, ".");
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

  private static List<Path> children(Path directory) throws IOException {
    try (Stream<Path> paths = Files.list(directory)) {
      return paths.filter(path -> !path.getFileName().toString().startsWith(".")).sorted().toList();
    }
  }
}
