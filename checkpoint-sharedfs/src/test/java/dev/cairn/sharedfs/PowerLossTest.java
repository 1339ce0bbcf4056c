package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Draft;
import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.file.FileSystem;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.Random;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Cuts the power before every sync, link, delete and new directory, and looks at what is left. */
class PowerLossTest {
  private static final String ROOT = "/new/root";

  private final TestMount mount = new TestMount();
  private final Random random = new Random(1);
  private final Set<String> pinned = new HashSet<>();
  private long returned = -1;
  private int cuts;

  @ParameterizedTest(name = "links: {0}")
  @ValueSource(booleans = {true, false})
  void noCheckpointIsListedButDamagedAndNoneIsLostAfterItsCommit(boolean hasLinks)
      throws IOException {
    mount.hasLinks = hasLinks;
    mount.beforeChange = this::cutThePower;

    try (StorageManager storage = StorageManager.of(open(mount.path(ROOT)));
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      String id = "";
      for (int step = 0; step < 5; step++) {
        String source = id;
        Run.Writer writer =
            step == 4
                ? draft -> draft.reuse(source, "a/b/deep").write("top", new byte[] {5})
                : step % 2 == 0 ? PowerLossTest::stream : PowerLossTest::writeInPlace;
        id = run.save(step, writer).metadata().orElseThrow().storageId();
        returned = step;
        if (step == 0) {
          storage.pin(id);
          pinned.add(id);
        }
        cutThePower();
      }
    }
    assertThat(cuts).isGreaterThan(500);
  }

  /** Each image of the disk has a URI of its own, and would take its debris for another root's. */
  private static Backend open(Path root) throws IOException {
    Backend backend =
        FaultyBackend.over(SharedFsStorageManager.builder(root).buildBackend()).serial();
    InvocationHandler sameLocation =
        (proxy, method, arguments) -> {
          try {
            return method.getName().equals("location")
                ? "file://" + ROOT
                : method.invoke(backend, arguments);
          } catch (InvocationTargetException e) {
            throw e.getCause();
          }
        };
    return (Backend)
        Proxy.newProxyInstance(
            Backend.class.getClassLoader(), new Class<?>[] {Backend.class}, sameLocation);
  }

  private static void stream(Draft draft) throws IOException {
    draft.write("top", new byte[] {1}).write("a/b/deep", new byte[] {2});
  }

  private static void writeInPlace(Draft draft) throws IOException {
    Files.write(
        Files.createDirectories(draft.path().resolve("a/b")).resolve("deep"), new byte[] {3});
    Files.write(draft.path().resolve("top"), new byte[] {4});
  }

  private static void assertTheNextCommitLeavesNoDebris(StorageManager storage, Path root)
      throws IOException {
    try (Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      run.save(9, PowerLossTest::stream);
    }
    Set<Path> owned = new HashSet<>(Set.of(root.resolve("_writers")));
    storage.list().forEach(listed -> owned.add(root.resolve(listed.storageId())));
    try (Stream<Path> all = Files.walk(root)) {
      assertThat(
              all.skip(1)
                  .filter(path -> owned.stream().noneMatch(path::startsWith))
                  .map(Path::toString))
          .isEmpty();
    }
  }

  private void cutThePower() {
    for (double survival : new double[] {0, 0.3, 0.5, 0.5, 0.7, 0.9, 0.9, 1}) {
      cuts++;
      try (FileSystem disk = mount.afterPowerCut(random, survival);
          StorageManager storage = StorageManager.of(open(disk.getPath(ROOT)))) {
        assertThat(storage.verifyAll()).allMatch(Finding::passed);
        assertThat(storage.list())
            .filteredOn(StorageMetadata::pinned)
            .extracting(StorageMetadata::storageId)
            .containsAll(pinned);
        assertThat(
                Run.reader(storage, "job")
                    .latest(found -> found.metadata().step().orElseThrow())
                    .orElse(-1L))
            .isGreaterThanOrEqualTo(returned);
        assertTheNextCommitLeavesNoDebris(storage, disk.getPath(ROOT));
      } catch (IOException e) {
        throw new AssertionError("After power cut " + cuts, e);
      }
    }
  }
}
