package dev.cairn.bundle;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Azurite;
import dev.cairn.support.Child;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.support.hdfs.Hdfs;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * The jar that {@code mvn package -Prelease} has made, beside the jars that Spark's releases come
 * with.
 */
@Tag("external")
class BundleTest {
  private static final Path BUNDLE = Path.of("target/checkpoint-bundle-0.3.0.jar");

  @TempDir private Path directory;

  @Test
  void everyClassHasANameOfCairns() throws IOException {
    try (ZipFile jar = new ZipFile(BUNDLE.toFile())) {
      assertThat(
              jar.stream()
                  .map(ZipEntry::getName)
                  .filter(name -> name.endsWith(".class") && !name.startsWith("dev/cairn/")))
          .isEmpty();
      assertThat(jar.getEntry("dev/cairn/djl/DjlCheckpointer.class")).isNotNull();
    }
  }

  /**
   * Spark 4's cloud jars hold an older AWS SDK under the same names. Spark 3.5 has an older
   * Jackson, and Scala 2.12.
   */
  @ParameterizedTest
  @CsvSource({"spark-sql_2.13 spark-hadoop-cloud_2.13, 4.3.0", "spark-core_2.12, 3.5.10"})
  void aJobResumesInEveryKindOfStore(String artifacts, String version) throws Exception {
    String classpath =
        String.join(
            File.pathSeparator,
            fetch(artifacts, version),
            BUNDLE.toString(),
            "target/test-classes");
    try (S3Server s3 = S3Server.minioBinary(directory, Child.freePort());
        GcsServer gcs = new GcsServer();
        Azurite azure = new Azurite();
        Hdfs hdfs = new Hdfs(directory.resolve("hdfs"), 1, 128 << 20);
        Child job =
            Child.start(
                Map.of("SPARK_LOCAL_IP", "127.0.0.1"),
                List.of(
                    Path.of(System.getProperty("java.home"), "bin/java").toString(),
                    "-XX:TieredStopAtLevel=1",
                    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
                    "-cp",
                    classpath,
                    SparkJob.class.getName(),
                    s3.uri("exp"),
                    gcs.uri("exp"),
                    azure.uri("exp"),
                    hdfs.uri("exp"),
                    directory.resolve("exp").toString()))) {
      assertThat(job.expect(0).out().lines().filter(line -> line.startsWith("Steps")))
          .hasSize(5)
          .containsOnly("Steps: [2, 2]");
    }
  }

  /**
   * Returns the class path of some of Spark's artifacts, with the versions of libraries that Spark
   * asks for.
   */
  private String fetch(String artifacts, String version) throws IOException {
    String dependency =
        "<dependency><groupId>org.apache.spark</groupId><artifactId>%s</artifactId><version>%s</version></dependency>";
    Path pom =
        Files.writeString(
            directory.resolve("pom.xml"),
            """
            <project><modelVersion>4.0.0</modelVersion><groupId>example</groupId><artifactId>spark</artifactId>
            <version>1</version><dependencies>%s</dependencies></project>
            """
                .formatted(
                    Stream.of(artifacts.split(" "))
                        .map(name -> dependency.formatted(name, version))
                        .collect(Collectors.joining())));
    Path list = directory.resolve("classpath");
    Child.run(
        List.of(
            "mvn",
            "-B",
            "-q",
            "-f",
            pom.toString(),
            "org.apache.maven.plugins:maven-dependency-plugin:3.9.0:build-classpath",
            "-Dmdep.outputFile=" + list));
    return Files.readString(list);
  }
}
