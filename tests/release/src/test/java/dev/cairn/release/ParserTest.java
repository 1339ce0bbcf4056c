package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThatCode;

import com.code_intelligence.jazzer.Jazzer;
import dev.cairn.support.Child;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class ParserTest {
  private static final Pattern NEEDED =
      Pattern.compile("tests/release|checkpoint-|jackson-core|snakeyaml|slf4j-api|jazzer");

  @ParameterizedTest
  @EnumSource(Parsers.class)
  void mutatedInputIsReadOrRefusedCleanly(Parsers parser) {
    Random random = new Random(1);
    for (int round = 0; round < 3_000; round++) {
      byte[] input = parser.example.getBytes(UTF_8);
      for (int changes = round % 4; changes > 0; changes--) {
        input[random.nextInt(input.length)] =
            random.nextBoolean() ? input[random.nextInt(input.length)] : (byte) random.nextInt();
      }
      assertThatCode(() -> parser.parse(input))
          .as(new String(input, UTF_8))
          .doesNotThrowAnyException();
    }
  }

  @ParameterizedTest
  @EnumSource(Parsers.class)
  @Tag("torture")
  void jazzerFindsNothing(Parsers parser, @TempDir Path corpus) throws IOException {
    Files.writeString(corpus.resolve("example"), parser.example);
    List<String> command =
        Child.java(
            Jazzer.class,
            List.of("-Dparser=" + parser, "-Xmx256m", "-XX:TieredStopAtLevel=4"),
            "--target_class=" + Parsers.class.getName(),
            "--instrumentation_includes=dev.cairn.**:org.yaml.**:com.fasterxml.**",
            "--reproducer_path=target",
            "-artifact_prefix=target/" + parser + "-",
            "-timeout=5",
            "-max_total_time=" + Integer.getInteger("cairn.test.fuzzSeconds", 60),
            corpus);
    // Jazzer indexes every class that it is given, and those of Spark and Hadoop would fill its
    // heap.
    int classpath = command.indexOf("-cp") + 1;
    command.set(
        classpath,
        Stream.of(command.get(classpath).split(File.pathSeparator))
            .filter(NEEDED.asPredicate())
            .collect(joining(File.pathSeparator)));
    try (Child jazzer = Child.start(Map.of(), command)) {
      System.out.println(
          parser
              + ": "
              + jazzer
                  .expect(0)
                  .err()
                  .lines()
                  .filter(line -> line.startsWith("Done "))
                  .findAny()
                  .orElseThrow());
    }
  }
}
