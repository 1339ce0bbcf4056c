package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.cli.Cairn;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

@EnabledOnOs(OS.LINUX)
class LostOutputTest {
  @TempDir Path source;
  @TempDir Path store;

  @BeforeEach
  void put() throws IOException {
    Files.writeString(source.resolve("state"), "state");
    cairn(0, "put", source, store, "--id", "a");
  }

  private static Child inShell(String redirection, Object... arguments) throws IOException {
    return Child.start(
        Map.of("LC_ALL", "C.UTF-8"),
        Child.under(
            List.of("bash", "-o", "pipefail", "-c", "\"$@\" " + redirection, "cairn"),
            Child.java(Cairn.class, List.of(), arguments)));
  }

  @Test
  void aListingOntoAFullDiskFails() throws IOException {
    try (Child ls = inShell(">/dev/full", "ls", store, "--json")) {
      assertThat(ls.expect(1).err()).contains("Cannot write to standard output", "No space left");
    }
  }

  @Test
  void putFailsAndNamesTheIdThatWasLost() throws IOException {
    try (Child put = inShell(">/dev/full", "put", source, store, "--id", "lost-id")) {
      assertThat(put.expect(1).err()).contains("lost-id");
    }
    cairn(0, "verify", store, "lost-id");
  }

  @Test
  void aReaderThatHasHadEnoughIsNoFailure() throws IOException {
    try (Child ls = inShell("| true", "ls", store, "--json")) {
      assertThat(ls.expect(0).err()).isEmpty();
    }
  }

  @Test
  void aCommandWithNothingToPrintLosesNothing() throws IOException {
    try (Child get = inShell(">/dev/full", "get", store, "a", source.resolve("copy"))) {
      get.expect(0);
    }
  }
}
