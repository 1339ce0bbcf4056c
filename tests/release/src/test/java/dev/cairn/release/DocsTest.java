package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.testkit.InMemoryBackend;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DocsTest {
  private static final Pattern EXAMPLE = Pattern.compile("(?s)```java\n(.*?)```");
  private static final Pattern LINK = Pattern.compile("\\]\\((?!https?:)([^)#]*)(?:#([^)]*))?\\)");

  /** What the examples take for granted. */
  private static final String CONTEXT =
      """
      import static dev.cairn.RetentionPolicy.*;
      import static dev.cairn.RetentionPolicy.Mode.*;
      import static java.time.Duration.ofMinutes;
      import static org.junit.jupiter.api.Assertions.*;
      import ai.djl.Model;
      import ai.djl.engine.Engine;
      import ai.djl.inference.Predictor;
      import ai.djl.ndarray.*;
      import ai.djl.nn.Block;
      import ai.djl.nn.Parameter;
      import ai.djl.repository.zoo.*;
      import ai.djl.translate.*;
      import ai.djl.ndarray.types.Shape;
      import ai.djl.training.*;
      import ai.djl.training.dataset.*;
      import ai.djl.training.optimizer.Optimizer;
      import dev.cairn.*;
      import dev.cairn.config.*;
      import dev.cairn.djl.*;
      import dev.cairn.s3.*;
      import dev.cairn.spark.*;
      import dev.cairn.spi.*;
      import dev.cairn.tensors.*;
      import dev.cairn.testkit.*;
      import java.io.IOException;
      import java.nio.ByteBuffer;
      import java.nio.channels.*;
      import java.nio.file.*;
      import java.time.*;
      import java.util.*;
      import java.util.concurrent.Callable;
      import java.util.concurrent.atomic.*;
      import org.junit.jupiter.api.Test;
      import org.junit.jupiter.api.extension.ExtendWith;

      class Examples {
        io.micrometer.core.instrument.MeterRegistry registry;
        org.apache.spark.api.java.JavaSparkContext spark;
        StorageManager storage; Run run; DjlCheckpointer checkpoints; ByteBuffer buffer; byte[] bytes; int epochs;
        Model model; DefaultTrainingConfig config; Trainer trainer; Optimizer optimizer; Dataset trainSet, validationSet;
        Block block; Translator<float[], String> translator; Trainer generator, critic; Optimizer generatorAdam, criticAdam;
      """;

  private static List<Path> pages() throws IOException {
    try (Stream<Path> docs = Files.walk(Path.of("../../docs"))) {
      return Stream.concat(
              Stream.of("README.md", "CHANGELOG.md", "benchmarks/README.md", "python/README.md")
                  .map(Path.of("../..")::resolve),
              docs.filter(page -> page.toString().endsWith(".md")))
          .toList();
    }
  }

  @Test
  void everyJavaExampleCompiles(@TempDir Path directory) throws IOException {
    StringBuilder source = new StringBuilder(CONTEXT);
    int examples = 0;
    for (Path page : pages()) {
      for (Matcher example = EXAMPLE.matcher(Files.readString(page)); example.find(); ) {
        source
            .append("void example")
            .append(examples++)
            .append("() throws Exception {\n")
            .append(example.group(1))
            .append("}\n");
      }
    }
    Path file = Files.writeString(directory.resolve("Examples.java"), source + "}");
    ByteArrayOutputStream errors = new ByteArrayOutputStream();
    int status =
        ToolProvider.getSystemJavaCompiler()
            .run(
                null,
                errors,
                errors,
                "-proc:none",
                "-cp",
                System.getProperty("java.class.path"),
                file.toString());
    assertThat(status).as(errors.toString(UTF_8)).isZero();
    assertThat(examples).isGreaterThan(10);
  }

  @Test
  void everyLinkLeadsSomewhere() throws IOException {
    for (Path page : pages()) {
      for (Matcher link = LINK.matcher(Files.readString(page)); link.find(); ) {
        Path target = link.group(1).isEmpty() ? page : page.resolveSibling(link.group(1));
        assertThat(target).as("in %s", page).exists();
        if (link.group(2) != null) {
          assertThat(anchorsOf(target)).as("%s, from %s", target, page).contains(link.group(2));
        }
      }
    }
  }

  /** Returns the anchors that GitHub makes of a page's headings. */
  private static List<String> anchorsOf(Path page) throws IOException {
    return Files.readString(page)
        .replaceAll("(?s)```.*?```", "")
        .lines()
        .filter(line -> line.matches("#+ .*"))
        .map(
            line -> line.replaceAll("^#+ |[^\\w -]", "").replace(' ', '-').toLowerCase(Locale.ROOT))
        .toList();
  }

  @Test
  void theContentsLeadToEveryPage() throws IOException {
    Path docs = Path.of("../../docs");
    String contents = Files.readString(docs.resolve("README.md"));
    assertThat(pages())
        .filteredOn(page -> page.startsWith(docs) && !page.endsWith("README.md"))
        .isNotEmpty()
        .allMatch(page -> contents.contains("(" + docs.relativize(page) + ")"));
  }

  @Test
  void theManifestInTheSpecificationIsAValidOne() throws IOException {
    String page = Files.readString(Path.of("../../docs/reference/format.md"));
    int start = page.indexOf("```json\n") + "```json\n".length();
    InMemoryBackend backend = new InMemoryBackend();
    backend.createIfAbsent(
        "a/manifest.json", page.substring(start, page.indexOf("```", start)).getBytes(UTF_8));
    try (StorageManager storage = StorageManager.of(backend)) {
      assertThat(storage.checkpoint("a").metadata().resources()).isNotEmpty();
    }
  }
}
