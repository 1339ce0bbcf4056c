package dev.cairn.testkit.internal;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.cairn.Finding;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** The promises of {@link Backend} itself. */
public abstract class BlobCases extends Cases {
  protected BlobCases(Callable<Backend> factory) {
    super(factory);
  }

  @Test
  void rangesEndWhereTheBlobDoes() throws IOException {
    Blobs.put(backend, "a/digits", utf8("0123456789"));
    Blobs.put(backend, "a/empty", new byte[0]);
    assertArrayEquals(utf8("234"), drain(backend.read("a/digits", 2, 3)));
    assertArrayEquals(utf8("89"), drain(backend.read("a/digits", 8, 100)));
    assertArrayEquals(new byte[0], drain(backend.read("a/digits", 10, 1)));
    assertArrayEquals(new byte[0], drain(backend.read("a/digits", 50, 1)));
    assertArrayEquals(new byte[0], drain(backend.read("a/empty", 0, 1)));
  }

  @Test
  void whatIsAbsentIsNotFoundListsAsEmptyAndDeletesQuietly() throws IOException {
    assertThrows(NoSuchFileException.class, () -> Blobs.read(backend, "a/absent"));
    assertEquals(List.of(), backend.children(""));
    assertEquals(List.of(), backend.children("a/"));
    assertEquals(List.of(), backend.walk("a/"));
    backend.delete(List.of());
    backend.delete(List.of("a/absent"));
    backend.delete(List.of("a/absent", "b/absent"));
  }

  @Test
  void listingsShowOneLevelOrAll() throws IOException {
    for (String key : List.of("top", "a/one", "a/b/two", "ab/three")) {
      Blobs.put(backend, key, utf8(key));
    }
    assertEquals(Set.of("top", "a/", "ab/"), Set.copyOf(backend.children("")));
    assertEquals(Set.of("top", "a", "ab"), Set.copyOf(backend.names("")));
    assertEquals(Set.of("one", "b/"), Set.copyOf(backend.children("a/")));
    assertEquals(
        Map.of("a/one", 5L, "a/b/two", 7L),
        backend.walk("a/").stream().collect(Collectors.toMap(BlobInfo::key, BlobInfo::size)));
    backend.delete(List.of("a/one", "a/b/two"));
    assertEquals(Set.of("top", "ab/"), Set.copyOf(backend.children("")));
  }

  @Test
  void oneOfManyRacingCreatesWins() throws Exception {
    for (int race = 0; race < 5; race++) {
      String key = "race/" + race;
      List<Boolean> won = together(6, racer -> backend.createIfAbsent(key, utf8("racer " + racer)));
      assertEquals(1, Collections.frequency(won, true), "winners");
      assertArrayEquals(utf8("racer " + won.indexOf(true)), Blobs.read(backend, key));
    }
  }

  @Test
  void theDiagnosisPassesAndLeavesNothing() throws IOException {
    List<Finding> failed =
        storage.diagnose().stream().filter(finding -> !finding.passed()).toList();
    assertEquals(backend.caveats(), failed.stream().map(Finding::detail).toList());
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aListingOfKeysIsCompleteOrAbsent() throws IOException {
    for (String key : List.of("ab/one", "ab/c/two", "ac/three", "b/four")) {
      Blobs.put(backend, key, utf8(key));
    }
    backend
        .keys("a", 3)
        .ifPresent(
            keys -> assertEquals(Set.of("ab/one", "ab/c/two", "ac/three"), Set.copyOf(keys)));
    assertEquals(Optional.empty(), backend.keys("", 3));
  }
}
