package dev.cairn.benchmarks;

import com.azure.storage.blob.BlobClient;
import com.azure.storage.blob.BlobClientBuilder;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.support.Azurite;
import dev.cairn.support.Server;
import dev.cairn.support.hdfs.Hdfs;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.io.IOUtils;

/** One large file to and from Azurite and HDFS, beside their own clients. */
final class AzureHdfsCases {
  private final Bench bench;
  private final Path source;
  private final Path out;

  private AzureHdfsCases(Bench bench) throws IOException {
    this.bench = bench;
    this.source = bench.files("large", 1, bench.scaled(1 << 30));
    this.out = bench.directory().resolve("out");
  }

  static void run(Bench bench) throws Exception {
    if (bench.wants("azure-put", "azure-get")) {
      new AzureHdfsCases(bench).azure();
    }
    if (bench.wants("hdfs-put", "hdfs-get")) {
      new AzureHdfsCases(bench).hdfs();
    }
  }

  private void azure() throws Exception {
    try (Azurite server = new Azurite(bench.fresh("azurite"))) {
      BlobClient blob =
          new BlobClientBuilder()
              .connectionString(server.connectionString())
              .containerName(Server.BUCKET)
              .blobName("peer")
              .buildClient();
      compare(
          "azure",
          server.uri("ours"),
          blob::deleteIfExists,
          "the SDK's uploadFromFile",
          () -> blob.uploadFromFile(source.resolve("file-0").toString()),
          "the SDK's downloadToFile",
          () -> blob.downloadToFile(out.resolve("file").toString()));
    }
  }

  private void hdfs() throws Exception {
    try (Hdfs server = new Hdfs(bench.fresh("hdfs"), 1, 128 << 20);
        FileSystem files =
            FileSystem.newInstance(URI.create(server.uri("")), new Configuration())) {
      var remote = new org.apache.hadoop.fs.Path("/peer");
      compare(
          "hdfs",
          server.uri("ours"),
          () -> files.delete(remote, false),
          "Hadoop's own copy, with each block synced",
          () -> putSynced(files, remote),
          "copyToLocalFile",
          () ->
              files.copyToLocalFile(
                  false, remote, new org.apache.hadoop.fs.Path(out.resolve("file").toUri()), true));
    }
  }

  /** This is what {@code copyFromLocalFile} does, but for the flag. */
  private void putSynced(FileSystem files, org.apache.hadoop.fs.Path remote) throws IOException {
    IOUtils.copyBytes(
        Files.newInputStream(source.resolve("file-0")),
        ((DistributedFileSystem) files).createFile(remote).syncBlock().build(),
        files.getConf(),
        true);
  }

  private void compare(
      String kind,
      String uri,
      Bench.Action remove,
      String putter,
      Bench.Action put,
      String getter,
      Bench.Action get)
      throws Exception {
    try (StorageManager storage = StorageManager.open(uri)) {
      Contender ours =
          contender(
              "Cairn",
              () -> storage.delete("a"),
              () -> {
                try (StoreScope scope = storage.storePath("a")) {
                  scope.addAll(source).commit();
                }
              });
      Contender peer = contender(putter, remove, put);
      bench.compare(kind + "-put", 1, ours, peer);
      if (!bench.wants(kind + "-put")) {
        ours.trial().run();
        peer.trial().run();
      }
      bench.compare(
          kind + "-get",
          1,
          contender("Cairn", () -> {}, () -> storage.checkpoint("a").restoreTo(out)),
          contender(getter, () -> {}, get));
    }
  }

  private Contender contender(String name, Bench.Action prepare, Bench.Action action) {
    return new Contender(
        name,
        () -> {
          prepare.run();
          bench.fresh("out");
          bench.warmPageCache();
          return Bench.time(action);
        });
  }
}
