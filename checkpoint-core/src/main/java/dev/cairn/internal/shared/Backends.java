package dev.cairn.internal.shared;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.util.Arrays;
import java.util.Map;
import java.util.ServiceLoader;

/** Opens the backend that a URI's scheme names. */
public final class Backends {
  private static final Map<String, String> ARTIFACTS =
      Map.of(
          "file",
          "checkpoint-sharedfs",
          "s3",
          "checkpoint-s3",
          "gs",
          "checkpoint-gcs",
          "az",
          "checkpoint-azure",
          "abfss",
          "checkpoint-azure",
          "hdfs",
          "checkpoint-hadoop");

  private Backends() {}

  /**
   * Opens a backend through its {@link BackendProvider}.
   *
   * @throws IllegalArgumentException naming the artifact to add, if no provider has the scheme
   */
  public static Backend open(StoreUri uri) throws IOException {
    // Under Spark and in containers, only one of these two loaders may see the backends.
    for (ClassLoader loader :
        Arrays.asList(
            Thread.currentThread().getContextClassLoader(), Backends.class.getClassLoader())) {
      for (BackendProvider provider : ServiceLoader.load(BackendProvider.class, loader)) {
        if (provider.scheme().equals(uri.scheme())) {
          return provider.open(uri);
        }
      }
    }
    String artifact = ARTIFACTS.get(uri.scheme());
    throw new IllegalArgumentException(
        artifact != null
            ? "No backend for " + uri + " is on the classpath. Add dev.cairn:" + artifact
            : "No backend knows the scheme of "
                + uri
                + ". Cairn has file://, s3://, gs://, az://, abfss:// and hdfs://");
  }
}
