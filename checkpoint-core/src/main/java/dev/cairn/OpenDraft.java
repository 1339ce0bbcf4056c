package dev.cairn;

import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.Interrupts;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.util.function.Consumer;

/** The draft that a run's writer is given. Unlike a {@link StoreScope}, it cannot be committed. */
final class OpenDraft implements Draft {
  private final DraftFiles files;

  OpenDraft(DraftFiles files) {
    this.files = files;
  }

  @Override
  public String storageId() {
    return files.id();
  }

  @Override
  public Path path() throws IOException {
    return files.path();
  }

  @Override
  public WritableByteChannel newChannel(String name) throws IOException {
    return files.open(name, -1, StoredFile.BLOCK_SIZE);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size) throws IOException {
    return newChannel(name, size, StoredFile.BLOCK_SIZE);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size, int blockSize) throws IOException {
    if (size < 0) {
      throw new IllegalArgumentException("The size of " + name + " is negative: " + size);
    }
    return files.open(name, size, blockSize);
  }

  @Override
  public Draft write(String name, byte[] content) throws IOException {
    Interrupts.run(
        () -> {
          try (WritableByteChannel channel = newChannel(name, content.length)) {
            channel.write(ByteBuffer.wrap(content));
          }
        });
    return this;
  }

  @Override
  public Draft addAll(Path directory) throws IOException {
    Interrupts.run(() -> files.addAll(directory));
    return this;
  }

  @Override
  public Draft reuse(String storageId, String name) throws IOException {
    Interrupts.run(() -> files.reuse(storageId, name));
    return this;
  }

  @Override
  public Draft label(String key, String value) {
    return describe(builder -> builder.label(Labels.checkKey(key), value));
  }

  @Override
  public Draft metric(String name, double value) {
    return describe(builder -> builder.metric(name, value));
  }

  @Override
  public Draft framework(String framework) {
    return describe(builder -> builder.framework(framework));
  }

  @Override
  public Draft format(String format) {
    return describe(builder -> builder.format(format));
  }

  Draft describe(Consumer<StorageMetadata.Builder> change) {
    files.describe(change);
    return this;
  }

  @Override
  public Draft markDiverged() {
    return describe(builder -> builder.label(Labels.DIVERGED, "true"));
  }
}
