package dev.cairn.hadoop;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A process in which nothing has loaded Hadoop's HDFS client before Cairn opens a store. */
@Tag("large")
class SiteSettingsTest {
  public static void main(String[] args) throws Exception {
    Thread.currentThread()
        .setContextClassLoader(new URLClassLoader(new URL[] {new File(args[0]).toURI().toURL()}));
    try (Backend backend = Backends.open(StoreUri.parse("hdfs://127.0.0.1:1/exp"))) {
      Field field = backend.getClass().getDeclaredField("tree");
      field.setAccessible(true);
      Method files = field.getType().getDeclaredMethod("files");
      files.setAccessible(true);
      Configuration used = ((FileSystem) files.invoke(field.get(backend))).getConf();
      System.out.println(
          used.get("dfs.client.retry.policy.spec")
              + " "
              + used.get("dfs.client.retry.policy.enabled"));
    }
  }

  @Test
  void theSitesSettingsWinOverCairnsDefaults(@TempDir Path site) throws IOException {
    Files.writeString(
        site.resolve("hdfs-site.xml"),
        "<configuration><property><name>dfs.client.retry.policy.spec</name><value>7,7</value></property></configuration>");
    assertThat(Child.run(Child.java(SiteSettingsTest.class, List.of(), site))).contains("7,7 true");
  }
}
