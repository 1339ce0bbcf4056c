package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.cli.Cairn;
import dev.cairn.support.Child;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Real signals, to real commands that are in the middle of their files. */
@Tag("large")
class InterruptedCommandsTest {
  private static final int FILES = 24;

  @TempDir static Path shared;
  @TempDir Path target;

  @BeforeAll
  static void store() throws IOException {
    Path source = Files.createDirectory(shared.resolve("source"));
    byte[] content = new byte[24 << 20];
    Random random = new Random(1);
    for (int i = 0; i < FILES; i++) {
      random.nextBytes(content);
      Files.write(source.resolve("file-" + i), content);
    }
    cairn(0, "put", source, shared.resolve("store"), "--id", "big");
  }

  private Object[] arguments(String command) {
    return switch (command) {
      case "put" -> new Object[] {"put", shared.resolve("source"), target, "--id", "big"};
      default -> new Object[] {command, shared.resolve("store"), "big", target};
    };
  }

  private List<Path> files() throws IOException {
    while (true) {
      try (Stream<Path> paths = Files.walk(target)) {
        return paths.filter(Files::isRegularFile).toList();
      } catch (UncheckedIOException renamedMeanwhile) {
        // The next walk sees its new name.
      }
    }
  }

  /** Starts the command, and returns once some files are whole. */
  private Child start(String command) throws IOException {
    // A process that is started in the background inherits an ignored SIGINT.
    List<String> java =
        Child.under(
            List.of("env", "--default-signal=INT"),
            Child.java(Cairn.class, List.of("-XX:ActiveProcessorCount=1"), arguments(command)));
    return Child.start(Map.of(), java)
        .await(
            () -> files().stream().filter(file -> file.toFile().length() == 24 << 20).count() > 3);
  }

  private void repeatAndCheck(String command) throws IOException {
    cairn(0, arguments(command));
    Path restored = command.equals("get") ? target : target.resolve("big/files");
    for (int i = 0; i < FILES; i++) {
      assertThat(Files.mismatch(restored.resolve("file-" + i), shared.resolve("source/file-" + i)))
          .isEqualTo(-1);
    }
    assertThat(files()).hasSize(command.equals("get") ? FILES : FILES + 1);
  }

  @ParameterizedTest
  @ValueSource(strings = {"put", "cp", "get"})
  void ctrlCLeavesNothing(String command) throws IOException {
    try (Child child = start(command)) {
      child.signal("INT");
      child.expect(130);
    }
    assertThat(files()).isEmpty();
    repeatAndCheck(command);
  }

  @ParameterizedTest
  @ValueSource(strings = {"put", "cp", "get"})
  void aRepeatFinishesWhatWasKilled(String command) throws IOException {
    try (Child child = start(command)) {
      child.signal("STOP");
      if (!command.equals("get")) {
        assertThat(cairn(1, arguments(command)).err()).contains("big");
      }
    }
    List<Path> whole = new ArrayList<>();
    // This marks the files that are kept. A much older time would be renewed in a store.
    FileTime old = FileTime.from(Instant.now().minusSeconds(600).truncatedTo(ChronoUnit.SECONDS));
    for (Path file : files()) {
      Path original = shared.resolve("source").resolve(file.getFileName());
      if (Files.exists(original) && Files.mismatch(file, original) < 0) {
        whole.add(Files.setLastModifiedTime(file, old).getFileName());
      }
    }
    assertThat(whole).hasSizeLessThan(FILES);
    repeatAndCheck(command);
    if (!command.equals("put")) {
      assertThat(files())
          .filteredOn(file -> file.toFile().lastModified() == old.toMillis())
          .extracting(Path::getFileName)
          .isNotEmpty()
          .hasSameElementsAs(whole);
    }
  }
}
