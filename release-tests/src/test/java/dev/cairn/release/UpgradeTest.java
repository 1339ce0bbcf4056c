package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.release.programs.OwnBackend;
import dev.cairn.release.programs.Stores;
import dev.cairn.release.programs.TiedTraining;
import dev.cairn.release.programs.Training;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.MethodSource;

/** Compiles programs against a release, and runs those class files on its jars and on today's. */
@ParameterizedClass
@MethodSource("dev.cairn.release.Build#releases")
class UpgradeTest {
  private static final String STORES =
      """
      plain: 1{late=0.5, loss=NaN}pinned 2{}, verified 2
      restored [text, true, true, {by=me}]
      the pin held
      deleted true
      copy: 1{late=0.5, loss=NaN}pinned, verified 1
      restored [text, true, true, {by=me}]
      the pin held
      run: 1{}pinned 2{bleu=0.9} 4{} 5{}, verified 4
      resumed step 5
      saved job-e000006-000006
      run: 1{}pinned 2{bleu=0.9} 5{} 6{}, verified 4
      sharded: 1{}, verified 1
      ranks resumed [shard-0, shard-1]
      sharded: 1{} 2{}, verified 2
      """;

  private static Build today;

  private final Build release;
  @TempDir Path classes;
  @TempDir Path stores;

  UpgradeTest(Build release) {
    this.release = release;
  }

  @BeforeAll
  static void packToday(@TempDir Path jars) throws IOException {
    today = Build.today(jars);
  }

  private void compile(Class<?> program) throws IOException {
    String path = Build.searchPath(release.classPath());
    Build.tool("javac", "-proc:none", "-cp", path, "-d", classes, Build.sourceOf(program));
  }

  private String run(Build build, Class<?> program, Object... arguments) throws IOException {
    List<String> java =
        Build.java("-cp", Build.searchPath(build.classPath(), classes), program.getName());
    return Child.run(Child.under(java, Stream.of(arguments).map(String::valueOf).toList()));
  }

  @Test
  void aProgramWithItsOwnBackendRunsUnchanged() throws IOException {
    compile(OwnBackend.class);
    assertThat(run(today, OwnBackend.class))
        .isEqualTo(run(release, OwnBackend.class))
        .isEqualToNormalizingNewlines(
            """
            restored staged text
            the pin held
            the damage was found
            deleted true
            resumed nothing
            resumed step 1
            resumed step 2
            kept 2
            kept 3
            """);
  }

  @Test
  void whatTheReleaseStoresOpensToday() throws IOException {
    compile(Stores.class);
    run(release, Stores.class, "write", stores);
    assertThat(run(today, Stores.class, "read", stores)).isEqualToNormalizingNewlines(STORES);
  }

  @Test
  void theReleaseListsVerifiesAndResumesWhatIsStoredToday() throws IOException {
    compile(Stores.class);
    run(today, Stores.class, "write", stores);
    assertThat(run(release, Stores.class, "read", stores)).isEqualToNormalizingNewlines(STORES);
  }

  @Test
  void trainingThatChangesVersionAtEachEpochEndsWithTheSameWeights() throws IOException {
    compile(Training.class);
    String unbroken = run(release, Training.class, stores.resolve("unbroken"), 3);
    Path mixed = stores.resolve("mixed");
    run(release, Training.class, mixed, 1);
    assertThat(run(today, Training.class, mixed, 2)).startsWith("from step 5");
    assertThat(run(release, Training.class, mixed, 3))
        .isEqualTo(unbroken.replace("from step 0", "from step 10"));
  }

  @Test
  void tiedWeightsGoOnFromTheReleaseWhicheverNameItsMomentsAreUnder() throws IOException {
    compile(TiedTraining.class);
    String unbroken = run(release, TiedTraining.class, stores.resolve("unbroken"), 3);
    assertThat(run(release, TiedTraining.class, stores.resolve("mixed"), 1)).isNotEqualTo(unbroken);
    assertThat(run(today, TiedTraining.class, stores.resolve("mixed"), 3)).isEqualTo(unbroken);
  }
}
