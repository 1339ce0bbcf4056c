package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.fasterxml.jackson.core.JsonFactory;
import dev.cairn.release.programs.Preempted;
import dev.cairn.support.Child;
import java.io.IOException;
import java.lang.module.ModuleDescriptor;
import java.lang.module.ModuleFinder;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.slf4j.Logger;

/** Core and a backend work on the module path and on the class path. */
class ModuleTest {
  private static Path core;
  private static List<Path> jars;

  @TempDir Path directory;

  @BeforeAll
  static void findJars(@TempDir Path packed) throws URISyntaxException {
    core = Build.pack("checkpoint-core", packed.resolve("checkpoint-core.jar"));
    // A jar without a manifest entry for it takes its module's name from its file's.
    Path backend = Build.pack("checkpoint-sharedfs", packed.resolve("dev.cairn.sharedfs.jar"));
    jars = new ArrayList<>(List.of(core, backend));
    for (Class<?> library : List.of(JsonFactory.class, Logger.class, Nullable.class)) {
      jars.add(Path.of(library.getProtectionDomain().getCodeSource().getLocation().toURI()));
    }
  }

  private Path compileModule(Path source) throws IOException {
    Path classes = directory.resolve("classes");
    Path descriptor =
        Files.writeString(
            directory.resolve("module-info.java"), "module program { requires dev.cairn; }");
    Build.tool(
        "javac", "-proc:none", "-p", Build.searchPath(jars), "-d", classes, descriptor, source);
    return classes;
  }

  private List<String> preempt(List<String> java) throws IOException {
    List<String> command = Child.under(java, List.of(directory.resolve("store").toString()));
    try (Child child = Child.start(Map.of(), command)) {
      child.awaitText("waiting").signal("TERM");
      return child.expect(0).out().lines().toList();
    }
  }

  @Test
  void aProgramStoresRestoresAndHearsSignalsOnTheModulePath() throws IOException {
    Path classes = compileModule(Build.sourceOf(Preempted.class));
    List<String> java =
        Build.java(
            // Otherwise the rest of the JDK may bring in a module that core forgot to require.
            "--limit-modules=program,dev.cairn.sharedfs",
            "-p",
            Build.searchPath(jars, classes),
            "-m",
            "program/" + Preempted.class.getName());
    assertThat(preempt(java)).containsExactly("waiting in module dev.cairn", "restored SIGTERM");
  }

  @Test
  void aProgramStoresRestoresAndHearsSignalsOnTheClassPath() throws IOException {
    Path classes = directory.resolve("classes");
    Path source = Build.sourceOf(Preempted.class);
    Build.tool("javac", "-proc:none", "-cp", Build.searchPath(jars), "-d", classes, source);
    List<String> java =
        Build.java("-cp", Build.searchPath(jars, classes), Preempted.class.getName());
    assertThat(preempt(java)).containsExactly("waiting in module null", "restored SIGTERM");
  }

  @Test
  void aModuleThatImportsAnInternalPackageDoesNotCompile() throws IOException {
    Path source =
        Files.writeString(
            directory.resolve("Intruder.java"),
            "package program; import dev.cairn.internal.format.*; class Intruder {}");
    assertThatThrownBy(() -> compileModule(source))
        .hasMessageContaining("package dev.cairn.internal.format is not visible");
  }

  @Test
  void coreExportsOnlyItsApiAndItsSpi() {
    ModuleDescriptor module = ModuleFinder.of(core).find("dev.cairn").orElseThrow().descriptor();
    assertThat(module.exports().stream().flatMap(exported -> exported.targets().stream()))
        .allMatch(target -> target.startsWith("dev.cairn."));
    assertThat(module.exports())
        .filteredOn(exported -> !exported.isQualified())
        .map(ModuleDescriptor.Exports::toString)
        .containsExactlyInAnyOrder("dev.cairn", "dev.cairn.spi");
    assertThat(module.isOpen()).isFalse();
    assertThat(module.opens()).isEmpty();
  }
}
