package dev.cairn.release;

import static com.tngtech.archunit.base.DescribedPredicate.describe;
import static com.tngtech.archunit.base.DescribedPredicate.not;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAPackage;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAnyPackage;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static com.tngtech.archunit.library.Architectures.layeredArchitecture;
import static com.tngtech.archunit.library.dependencies.SlicesRuleDefinition.slices;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.base.DescribedPredicate;
import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.library.Architectures.LayeredArchitecture;
import com.tngtech.archunit.library.dependencies.SliceAssignment;
import com.tngtech.archunit.library.dependencies.SliceIdentifier;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.FieldSource;

/** Holds packages and modules to the direction of their dependencies. */
class ArchitectureTest {
  /** Core's layers, lowest first. A layer may use only those before it. */
  private static final List<Layer> CORE =
      List.of(
          layer("dev.cairn.internal.task"),
          layer("dev.cairn.internal.request"),
          layer("dev.cairn.spi").with("dev.cairn.internal.shared"),
          values(
                  "dev.cairn",
                  "StorageMetadata|Measurement|Ranks|Collective|ProgressListener|RunListener|\\w+Exception")
              .with("dev.cairn.internal.format"),
          layer("dev.cairn.internal.io"),
          layer("dev.cairn.internal.store"),
          layer("dev.cairn.internal.read"),
          layer("dev.cairn.internal.commit"),
          layer("dev.cairn.internal.admin"),
          layer("dev.cairn.internal.retention"),
          layer("dev.cairn.internal.ranks"),
          layer("dev.cairn.internal.mirror"),
          layer("dev.cairn.internal.resume"),
          layer("dev.cairn.internal.sharded"),
          layer("dev.cairn.internal.save"),
          layer("dev.cairn.internal.run"),
          layer("dev.cairn.internal.handover"),
          layer("dev.cairn"));

  private static final List<Layer> ADAPTER =
      List.of(
          values("dev.cairn.djl", "SaveMode|StatefulOptimizer|EpochListener|WarmUp|\\w+Exception"),
          layer("dev.cairn.djl.internal.engine"),
          layer("dev.cairn.djl.internal.state"),
          layer("dev.cairn.djl.internal.save"),
          layer("dev.cairn.djl.internal.loop"),
          layer("dev.cairn.djl"));

  /** The internal packages that are lent to Cairn's own modules. */
  private static final String[] LENT = {
    "dev.cairn.internal.task",
    "dev.cairn.internal.shared",
    "dev.cairn.internal.handover",
    "dev.cairn.tensors.internal.handover"
  };

  /** What every module may use. */
  private static final List<String> COMMON =
      List.of("java..", "org.slf4j", "org.jspecify.annotations", "dev.cairn", "dev.cairn.spi");

  /** Each module, its layers, and the other modules and libraries that it may use. */
  private static final List<Component> MODULES =
      List.of(
          module("checkpoint-core", CORE, "com.fasterxml.jackson.core.."),
          module("checkpoint-sharedfs", apiOverInternals("dev.cairn.sharedfs")),
          module("checkpoint-s3", apiOverInternals("dev.cairn.s3"), "software.amazon.awssdk.."),
          module("checkpoint-gcs", apiOverInternals("dev.cairn.gcs"), "com.google.."),
          module("checkpoint-azure", apiOverInternals("dev.cairn.azure"), "com.azure..", "okhttp3"),
          module("checkpoint-hadoop", apiOverInternals("dev.cairn.hadoop"), "org.apache.hadoop.."),
          module(
              "checkpoint-spark",
              List.of(layer("dev.cairn.spark")),
              "dev.cairn.hadoop",
              "org.apache.hadoop..",
              "org.apache.spark..",
              "scala.."),
          module(
              "tests/support-hdfs",
              List.of(layer("dev.cairn.support.hdfs")),
              "org.apache.hadoop.."),
          module(
              "samples-spark",
              List.of(layer("dev.cairn.samples")),
              "dev.cairn.spark",
              "ai.djl..",
              "org.apache.spark..",
              "picocli"),
          module(
              "checkpoint-tensors",
              List.of(
                  values("dev.cairn.tensors", "TensorInfo|Region|TensorPart|\\w+Exception"),
                  layer("dev.cairn.tensors.internal"),
                  layer("dev.cairn.tensors"),
                  layer("dev.cairn.tensors.internal.handover")),
              "com.fasterxml.jackson.core.."),
          module(
              "checkpoint-djl",
              ADAPTER,
              "dev.cairn.tensors",
              "ai.djl..",
              "com.google.gson..",
              "com.sun.jna"),
          module(
              "checkpoint-config",
              apiOverInternals("dev.cairn.config"),
              "com.fasterxml.jackson.core..",
              "org.yaml.."),
          module(
              "checkpoint-testkit",
              List.of(
                  values("dev.cairn.testkit", "FaultyBackend|InMemoryBackend|Blobs"),
                  layer("dev.cairn.testkit.internal"),
                  layer("dev.cairn.testkit")),
              "org.junit.jupiter.api.."),
          module(
              "checkpoint-cli",
              List.of(
                  layer("dev.cairn.cli.internal.output"),
                  layer("dev.cairn.cli.internal.serve"),
                  layer("dev.cairn.cli.internal"),
                  layer("dev.cairn.cli")),
              "dev.cairn.config",
              "dev.cairn.tensors",
              "com.fasterxml.jackson.core..",
              "com.sun.net.httpserver",
              "picocli"),
          module(
              "tests/support",
              List.of(layer("dev.cairn.support")),
              "com.github.dockerjava..",
              "com.google.gson..",
              "com.sun.net.httpserver",
              "javax.crypto..",
              "org.gaul..",
              "org.junit.jupiter.api..",
              "org.testcontainers..",
              "software.amazon.awssdk.."),
          module(
              "samples",
              List.of(layer("dev.cairn.samples")),
              "dev.cairn.djl",
              "ai.djl..",
              "com.google.gson..",
              "com.sun.jna..",
              "ml.dmlc.xgboost4j..",
              "picocli"),
          module(
              "benchmarks",
              List.of(layer("dev.cairn.benchmarks")),
              "dev.cairn.djl",
              "dev.cairn.tensors",
              "dev.cairn.support..",
              "dev.cairn.testkit",
              "com.azure..",
              "org.apache.hadoop..",
              "ai.djl..",
              "com.google..",
              "com.sun.management",
              "picocli",
              "software.amazon.awssdk.."));

  @Test
  void everyModuleWithCodeHasRules() throws IOException {
    Path root = Path.of("../..");
    try (Stream<Path> directories = Files.walk(root, 2)) {
      assertThat(directories.filter(each -> Files.isDirectory(each.resolve("src/main/java"))))
          .map(each -> root.relativize(each).toString())
          .containsExactlyInAnyOrderElementsOf(MODULES.stream().map(Component::name).toList());
    }
  }

  @ParameterizedTest
  @FieldSource("MODULES")
  void everyClassIsInALayerAndUsesNoHigherOne(Component module) {
    List<String> names = module.layers().stream().map(Layer::name).toList();
    LayeredArchitecture rule =
        layeredArchitecture()
            .consideringOnlyDependenciesInLayers()
            .withOptionalLayers(true)
            .ensureAllClassesAreContainedInArchitecture();
    for (String name : names) {
      rule = rule.layer(name).definedBy(describe(name, type -> module.layerOf(type).equals(name)));
    }
    for (int index = 0; index < names.size(); index++) {
      rule =
          rule.whereLayer(names.get(index))
              .mayOnlyBeAccessedByLayers(names.subList(index, names.size()).toArray(String[]::new));
    }
    rule.as("every class of " + module + " is in a layer, and uses no later one of " + names)
        .check(module.classes());
  }

  @Test
  void packagesFormNoCycle() {
    SliceAssignment byLayer =
        new SliceAssignment() {
          @Override
          public SliceIdentifier getIdentifierOf(JavaClass type) {
            return MODULES.stream()
                .map(module -> module.layerOf(type))
                .filter(name -> !name.isEmpty())
                .findFirst()
                .map(SliceIdentifier::of)
                .orElseGet(() -> SliceIdentifier.of(type.getPackageName()));
          }

          @Override
          public String getDescription() {
            return "packages, with public values apart from entry points";
          }
        };
    slices()
        .assignedFrom(byLayer)
        .should()
        .beFreeOfCycles()
        .check(read(MODULES.stream().map(module -> output(module.name(), "classes"))));
  }

  @ParameterizedTest
  @FieldSource("MODULES")
  void aModuleUsesOnlyTheModulesAndLibrariesListedForIt(Component module) {
    String[] allowed =
        Stream.concat(COMMON.stream(), module.uses().stream()).toArray(String[]::new);
    classes()
        .should()
        .onlyDependOnClassesThat(
            resideInAnyPackage(allowed)
                .or(resideInAnyPackage(LENT))
                // Only reflection may reach an engine, or the adapter would not load without it.
                .and(not(resideInAPackage("ai.djl.pytorch..")))
                .or(describe("are its own", type -> !module.layerOf(type).isEmpty())))
        .check(module.classes());
  }

  @Test
  void neitherCodeNorTestsUseAnotherModulesInternals() {
    for (Component module :
        Stream.concat(
                MODULES.stream(),
                Stream.of(module("tests/release", List.of()), module("tests/protocol", List.of())))
            .toList()) {
      noClasses()
          .should()
          .dependOnClassesThat(
              resideInAPackage("dev.cairn..internal..")
                  .and(not(resideInAnyPackage(LENT)))
                  .and(describe("are not in " + module, type -> module.layerOf(type).isEmpty())))
          .check(
              read(Stream.of("classes", "test-classes").map(kind -> output(module.name(), kind))));
    }
  }

  private record Layer(String name, DescribedPredicate<JavaClass> members) {
    Layer with(String packageName) {
      return new Layer(name + " with " + packageName, members.or(resideInAPackage(packageName)));
    }
  }

  private record Component(String name, List<Layer> layers, List<String> uses) {
    /** Returns the name of the first layer that has a class, or "" if none does. */
    String layerOf(JavaClass type) {
      return layers.stream()
          .filter(layer -> layer.members().test(type.getBaseComponentType()))
          .map(Layer::name)
          .findFirst()
          .orElse("");
    }

    JavaClasses classes() {
      return read(Stream.of(output(name, "classes")));
    }

    @Override
    public String toString() {
      return name;
    }
  }

  private static Component module(String name, List<Layer> layers, String... uses) {
    return new Component(name, layers, List.of(uses));
  }

  /** A layer of one package, without the packages below it. */
  private static Layer layer(String packageName) {
    return new Layer(packageName, resideInAPackage(packageName));
  }

  /** The classes of a public package that internals may use. The rest are its entry points. */
  private static Layer values(String packageName, String names) {
    String pattern = packageName.replace(".", "\\.") + "\\.(" + names + ")(\\$.*)?";
    String name = "values of " + packageName;
    return new Layer(name, describe(name, type -> type.getName().matches(pattern)));
  }

  private static List<Layer> apiOverInternals(String packageName) {
    return List.of(layer(packageName + ".internal"), layer(packageName));
  }

  private static Path output(String module, String kind) {
    return Path.of("../..", module, "target", kind).toAbsolutePath().normalize();
  }

  private static JavaClasses read(Stream<Path> directories) {
    return new ClassFileImporter().importPaths(directories.filter(Files::isDirectory).toList());
  }
}
