package dev.cairn.hadoop.internal;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.util.Map;

/** Serves {@code hdfs://} URIs. It names no class of Hadoop, so that it loads without them. */
public final class HadoopProvider implements BackendProvider {
  @Override
  public String scheme() {
    return "hdfs";
  }

  @Override
  public Backend open(StoreUri uri) throws IOException {
    uri.applySettings(Map.of());
    try {
      return HadoopBackend.open(uri);
    } catch (NoClassDefFoundError e) {
      throw new IllegalArgumentException(
          uri
              + " needs Hadoop's jars on the classpath, and "
              + e.getMessage()
              + " is missing. For the cairn command, set CAIRN_CLASSPATH=$(hadoop classpath)",
          e);
    }
  }
}
