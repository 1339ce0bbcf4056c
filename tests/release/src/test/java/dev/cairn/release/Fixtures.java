package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.Finding;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/** The stores that releases wrote. {@code fixtures/README.md} says what each holds. */
final class Fixtures {
  private Fixtures() {}

  static Path path(String fixture) {
    return Path.of("fixtures", fixture);
  }

  /** Copies a store into a directory, opens the copy, and verifies every checkpoint in it. */
  static StorageManager open(String fixture, Path directory) throws IOException {
    Child.run(List.of("cp", "-r", path(fixture).toString(), directory.toString()));
    StorageManager storage =
        StorageManager.open(directory.resolve(path(fixture).getFileName()).toString());
    assertThat(storage.verifyAll()).isNotEmpty().allMatch(Finding::passed);
    return storage;
  }

  static String text(Checkpoint checkpoint, String name) throws IOException {
    return new String(checkpoint.readAllBytes(name), UTF_8);
  }
}
