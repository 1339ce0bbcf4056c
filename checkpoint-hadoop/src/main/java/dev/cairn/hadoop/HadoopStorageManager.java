package dev.cairn.hadoop;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.hadoop.internal.HadoopBackend;
import dev.cairn.spi.Backend;
import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * Checkpoints in a directory of HDFS, with a Hadoop configuration of your own.
 *
 * <pre>{@code
 * try (StorageManager storage = HadoopStorageManager.builder(new Path("/exp-7"), configuration).build()) {
 *   List<StorageMetadata> all = storage.list();
 * }
 * }</pre>
 *
 * <p>{@code StorageManager.open("hdfs:///exp-7")} takes the configuration from the classpath
 * instead.
 */
public final class HadoopStorageManager extends StorageManager {
  private HadoopStorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /** Starts a store in a directory, which need not exist yet. The configuration is copied. */
  public static Builder builder(Path root, Configuration configuration) {
    return new Builder(root, new Configuration(configuration));
  }

  /** Settings for a store on a Hadoop filesystem. */
  public static final class Builder {
    private final Path root;
    private final Configuration configuration;
    private StorageOptions options = StorageOptions.defaults();

    private Builder(Path root, Configuration configuration) {
      this.root = root;
      this.configuration = configuration;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /**
     * Returns the backend alone, to wrap or to test. The caller closes it.
     *
     * @throws IllegalArgumentException for a local disk, S3, GCS or Azure, for which Cairn has
     *     backends of its own
     * @throws IOException if Hadoop cannot open the filesystem
     */
    public Backend buildBackend() throws IOException {
      return HadoopBackend.open(root, configuration);
    }

    /** Opens the store, which the caller closes, and fails as {@link #buildBackend} does. */
    public HadoopStorageManager build() throws IOException {
      return new HadoopStorageManager(buildBackend(), options);
    }
  }
}
