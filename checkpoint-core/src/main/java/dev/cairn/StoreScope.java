package dev.cairn;

import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.Completeness;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.store.KmsKeys;
import dev.cairn.internal.store.OpenStore;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.util.List;

/**
 * Writes one checkpoint, all or nothing. Use it in a try-with-resources statement, and end the body
 * with {@link #commit}: {@link #close} cannot see an exception, so it never publishes anything.
 *
 * <pre>{@code
 * try (StoreScope scope = storage.storePath("baseline")) {
 *   Files.writeString(scope.path().resolve("config.json"), "{}");
 *   scope.write("weights.bin", bytes).step(1200).commit();
 * }
 * }</pre>
 */
public final class StoreScope implements Draft, Closeable {
  private final OpenStore store;
  private final CheckpointWriter writer;
  private final OpenDraft files;

  StoreScope(OpenStore store, PendingCommit pending) {
    this.store = store;
    this.writer =
        new CheckpointWriter(store, pending, StorageMetadata.builder(pending.id()).build(), false);
    this.files = new OpenDraft(writer.files());
  }

  @Override
  public String storageId() {
    return files.storageId();
  }

  @Override
  public Path path() throws IOException {
    return files.path();
  }

  @Override
  public WritableByteChannel newChannel(String name) throws IOException {
    return files.newChannel(name);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size) throws IOException {
    return files.newChannel(name, size);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size, int blockSize) throws IOException {
    return files.newChannel(name, size, blockSize);
  }

  @Override
  public StoreScope write(String name, byte[] content) throws IOException {
    files.write(name, content);
    return this;
  }

  @Override
  public StoreScope addAll(Path directory) throws IOException {
    files.addAll(directory);
    return this;
  }

  @Override
  public StoreScope reuse(String storageId, String name) throws IOException {
    files.reuse(storageId, name);
    return this;
  }

  @Override
  public StoreScope label(String key, String value) {
    files.label(key, value);
    return this;
  }

  @Override
  public StoreScope metric(String name, double value) {
    files.metric(name, value);
    return this;
  }

  @Override
  public StoreScope framework(String framework) {
    files.framework(framework);
    return this;
  }

  @Override
  public StoreScope format(String format) {
    files.format(format);
    return this;
  }

  @Override
  public StoreScope markDiverged() {
    files.markDiverged();
    return this;
  }

  /**
   * Marks the checkpoint as an average of others, and so as {@linkplain StorageMetadata#partial
   * partial}.
   *
   * @throws IOException if one of them was stored with a KMS key, and this store has none
   */
  public StoreScope markAverageOf(List<Checkpoint> sources) throws IOException {
    for (Checkpoint source : sources) {
      KmsKeys.refuseToLose(source.open().store(), source.open().id(), store);
    }
    List<String> storageIds = sources.stream().map(source -> source.open().id()).toList();
    files.describe(
        builder ->
            builder
                .label(Labels.PARTIAL, "true")
                .label(Labels.AVERAGE_OF, String.join("/", storageIds)));
    return this;
  }

  /** Sets the training step, which is not negative. */
  public StoreScope step(long step) {
    files.describe(builder -> builder.step(step));
    return this;
  }

  /**
   * Makes every file durable and then publishes the checkpoint in one step. It can be tried once.
   *
   * @return what was committed
   * @throws CommitUnknownException if the store's answer was lost and could not be recovered, or a
   *     clean-up raced with the commit
   * @throws CheckpointExistsException if another process committed the id first
   * @throws IOException in any other case, nothing was committed and {@link #close} frees the space
   * @throws IllegalStateException if the scope is committed or closed already
   */
  public StorageMetadata commit() throws IOException {
    return Interrupts.during(
        () ->
            writer.commit(
                manifest -> {
                  Completeness.check(store, manifest);
                  return manifest.committedAt(store.now());
                }));
  }

  /**
   * Discards everything, unless the checkpoint was committed or may have been.
   *
   * @throws IOException if what was written could not be removed. It is then debris, and never
   *     listed.
   */
  @Override
  public void close() throws IOException {
    writer.close();
  }
}
