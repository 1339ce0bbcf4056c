package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Holds the public API to the recorded one, so that every change shows in a review. */
class ApiTest {
  private static final Path BASELINE = Path.of("api.txt");

  private static List<Path> files(Path top, String ending) throws IOException {
    try (Stream<Path> paths = Files.walk(top)) {
      return paths.filter(path -> path.toString().endsWith(ending)).sorted().toList();
    }
  }

  /** Returns a line for each public type, and for each of its public and protected members. */
  private static SortedSet<String> currentApi() throws IOException {
    List<String> arguments = new ArrayList<>(List.of("-protected", "-constants"));
    for (String library : Build.libraries()) {
      files(Path.of("../../" + library + "/target/classes"), ".class").stream()
          .map(Path::toString)
          .filter(ApiTest::isVisible)
          .forEach(arguments::add);
    }
    StringWriter out = new StringWriter();
    assertThat(
            ToolProvider.findFirst("javap")
                .orElseThrow()
                .run(new PrintWriter(out), new PrintWriter(out), arguments.toArray(String[]::new)))
        .isZero();
    SortedSet<String> api = new TreeSet<>();
    String type = "";
    for (String line : out.toString().replaceAll("\\bjava(\\.[a-z]+)+\\.", "").lines().toList()) {
      if (line.endsWith("{")) {
        type = line.replaceFirst(".*?(dev\\.cairn[\\w.$]+).*", "$1");
      }
      if (line.endsWith("{") || line.startsWith("  ")) {
        api.add(type + ": " + line.strip().replace("synchronized ", ""));
      }
    }
    return api;
  }

  private static boolean isVisible(String file) {
    String name = file.replaceFirst(".*/classes/(.*)\\.class", "$1").replace('/', '.');
    try {
      return !name.equals("module-info")
          && isApi(Class.forName(name, false, ApiTest.class.getClassLoader()));
    } catch (ClassNotFoundException e) {
      throw new AssertionError(e);
    }
  }

  private static boolean isApi(Class<?> type) {
    return !type.getName().contains(".internal.")
        && Stream.<Class<?>>iterate(type, Objects::nonNull, Class::getEnclosingClass)
            .allMatch(each -> (each.getModifiers() & (Modifier.PUBLIC | Modifier.PROTECTED)) != 0);
  }

  @Test
  void thePublicApiIsTheRecordedOne() throws IOException {
    SortedSet<String> current = currentApi();
    if (Boolean.getBoolean("cairn.test.recordApi")) {
      Files.write(BASELINE, current);
    }
    SortedSet<String> recorded = new TreeSet<>(Files.readAllLines(BASELINE));
    assertThat(recorded.stream().filter(line -> !current.contains(line)))
        .as(
            "removed or changed; record it with -Dcairn.test.recordApi=true, and put the upgrade step in CHANGELOG.md")
        .isEmpty();
    assertThat(current.stream().filter(line -> !recorded.contains(line)))
        .as("added; record it with -Dcairn.test.recordApi=true")
        .isEmpty();
  }

  @Test
  void noPublicSignatureNamesAnInternalType() throws IOException {
    assertThat(currentApi()).isNotEmpty().noneMatch(line -> line.contains(".internal."));
  }
}
