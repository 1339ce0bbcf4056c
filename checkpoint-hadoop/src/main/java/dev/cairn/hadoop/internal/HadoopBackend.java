package dev.cairn.hadoop.internal;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Blobs as the files of a Hadoop filesystem. */
public final class HadoopBackend implements Backend {
  private static final Logger log = LoggerFactory.getLogger(HadoopBackend.class);
  private static final int CREATE_ATTEMPTS = 5;

  /**
   * Hadoop's connectors to these stores check for a file and then create it, so two writers can
   * win.
   */
  private static final Map<String, String> OWN_BACKENDS =
      Map.of(
          "file",
          "a plain path",
          "s3",
          "s3://",
          "s3a",
          "s3://",
          "gs",
          "gs://",
          "abfs",
          "abfss://",
          "abfss",
          "abfss://",
          "wasb",
          "az://",
          "wasbs",
          "az://");

  /** Hadoop applies this to a connection and again to the call, which makes about a minute. */
  private static final Map<String, String> RETRIES =
      Map.of("dfs.client.retry.policy.enabled", "true", "dfs.client.retry.policy.spec", "1000,6");

  /**
   * Packets of four times Hadoop's size cost both ends less, and a quarter as many take the same
   * memory.
   */
  private static final Map<String, String> DEFAULTS =
      Map.of(
          "ipc.client.rpc-timeout.ms", "60000",
          "dfs.client-write-packet-size", "262144",
          "dfs.client.write.max-packets-in-flight", "20");

  private final Tree tree;
  private final Workers workers = new Workers(parallelism());

  private HadoopBackend(Tree tree) {
    this.tree = tree;
  }

  static Backend open(StoreUri uri) throws IOException {
    return open(
        new Path("hdfs", uri.bucket().isEmpty() ? null : uri.bucket(), "/" + uri.path()),
        new Configuration());
  }

  public static Backend open(Path root, Configuration given) throws IOException {
    // Hadoop reads hdfs-site.xml only once its HDFS client is loaded, and the site's settings must
    // win.
    HdfsConfiguration.init();
    String scheme =
        Objects.requireNonNullElse(
            root.toUri().getScheme(), FileSystem.getDefaultUri(given).getScheme());
    if (OWN_BACKENDS.containsKey(scheme)) {
      throw new IllegalArgumentException(
          "Through Hadoop, %s would be neither synced nor safe from a second writer. Open it with Cairn's own backend, as %s"
              .formatted(root, OWN_BACKENDS.get(scheme)));
    }
    if (scheme.equals("hdfs")
        && root.toUri().getAuthority() == null
        && !"hdfs".equals(FileSystem.getDefaultUri(given).getScheme())) {
      throw new IllegalArgumentException(
          "No NameNode is known for "
              + root.toUri().getPath()
              + ". Write hdfs://namenode:port/path, or set fs.defaultFS in Hadoop's configuration");
    }
    Configuration configuration = new Configuration(given);
    Map<String, String> defaults = new HashMap<>(DEFAULTS);
    Collection<String> nameServices = configuration.getTrimmedStringCollection("dfs.nameservices");
    // Failover has retries of its own. An observer must not answer from an old state.
    defaults.putAll(nameServices.isEmpty() ? RETRIES : Map.of());
    nameServices.forEach(
        name -> defaults.put("dfs.client.failover.observer.auto-msync-period." + name, "0ms"));
    defaults.forEach(
        (name, value) -> {
          String[] sources = configuration.getPropertySources(name);
          if (sources == null || sources[0].endsWith("-default.xml")) {
            configuration.set(name, value);
          }
        });
    // Hadoop's shutdown hook would close the client under a last save.
    configuration.setBoolean("fs.automatic.close", false);
    FileSystem files = FileSystem.newInstance(root.toUri(), configuration);
    HadoopBackend backend = new HadoopBackend(new Tree(files, files.makeQualified(root)));
    backend.caveats().forEach(log::warn);
    return backend;
  }

  @Override
  public String location() {
    return tree.describe("").replaceFirst("/$", "");
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    return new NewFile(tree, key);
  }

  @Override
  public BlobWriter write(String key, long size, Set<PosixFilePermission> mode) throws IOException {
    return new NewFile(tree, key, FsPermission.valueOf("-" + PosixFilePermissions.toString(mode)));
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    for (int attempt = 1; ; attempt++) {
      boolean renaming = false;
      try (NewFile file = new NewFile(tree, key)) {
        try {
          file.write(ByteBuffer.wrap(content));
          file.seal();
          renaming = true;
          return file.name();
        } catch (IOException e) {
          // A sweep of the directory takes temporary files too.
          if (attempt == CREATE_ATTEMPTS
              || !(renaming ? e instanceof NoSuchFileException : file.wasSwept())) {
            throw e;
          }
        }
      } catch (IOException e) {
        throw renaming ? e : new WriteRefusedException(LocalFiles.reason(e), e);
      }
    }
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    Path path = tree.resolve(key);
    return new FileRange(
        tree,
        key,
        tree.call("read", key, () -> tree.ifPresent(path, () -> tree.files().open(path)))
            .orElseThrow(() -> new NoSuchFileException(tree.describe(key))),
        offset,
        length);
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return entries(prefix).stream()
        .map(HadoopBackend::name)
        .filter(name -> !name.startsWith(NewFile.TEMPORARY))
        .toList();
  }

  private List<FileStatus> entries(String prefix) throws IOException {
    return tree.call("list", prefix, () -> tree.entries(tree.resolve(prefix)));
  }

  private static String name(FileStatus entry) {
    return entry.getPath().getName() + (entry.isDirectory() ? "/" : "");
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    List<BlobInfo> blobs = new ArrayList<>();
    for (FileStatus entry : entries(prefix)) {
      String key = prefix + name(entry);
      List<BlobInfo> below = entry.isDirectory() ? walk(key) : List.of();
      blobs.addAll(
          below.isEmpty()
              ? List.of(
                  new BlobInfo(
                      key, entry.getLen(), Instant.ofEpochMilli(entry.getModificationTime())))
              : below);
    }
    return blobs;
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    Map<Path, String> parents = new ConcurrentHashMap<>();
    workers.forEach(
        keys,
        key -> {
          Path path = tree.resolve(key);
          tree.call("delete", key, () -> tree.remove(path));
          parents.put(path.getParent(), key);
        });
    for (Map.Entry<Path, String> parent : parents.entrySet()) {
      tree.call(
          "delete the directory of",
          parent.getValue(),
          () -> {
            tree.prune(parent.getKey());
            return parent;
          });
    }
  }

  @Override
  public List<String> caveats() {
    return tree.root().toUri().getScheme().equals("hdfs")
        ? List.of()
        : List.of(
            location()
                + " is not known to be HDFS. Unless its rename is atomic and replaces nothing, two writers may take the same id or run. Unless it syncs a file when that is closed, a power cut may damage a recent checkpoint");
  }

  @Override
  public void close() throws IOException {
    workers.close();
    tree.files().close();
  }
}
