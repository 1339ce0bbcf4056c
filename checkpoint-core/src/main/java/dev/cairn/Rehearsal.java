package dev.cairn;

import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.store.OpenStore;
import java.io.Closeable;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.channels.Channels;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * A draft that stores nothing. It finds out a writer's metrics, before its save might be dropped.
 */
final class Rehearsal implements Draft, Closeable {
  private final OpenStore store;
  private final Map<String, Double> metrics = new ConcurrentHashMap<>();
  private volatile boolean diverged;
  private @Nullable StagingDirectory directory;

  private Rehearsal(OpenStore store) {
    this.store = store;
  }

  static Map<String, Double> metricsOf(Run.Writer writer, OpenStore store) throws IOException {
    try (Rehearsal draft = new Rehearsal(store)) {
      writer.write(draft);
      return draft.diverged ? Map.of() : Map.copyOf(draft.metrics);
    }
  }

  @Override
  public String storageId() {
    return "rehearsal";
  }

  @Override
  public synchronized Path path() throws IOException {
    if (directory == null) {
      directory = store.openStaging();
    }
    return directory.path();
  }

  @Override
  public WritableByteChannel newChannel(String name, long size, int blockSize) {
    return newChannel(name);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size) {
    return newChannel(name);
  }

  @Override
  public WritableByteChannel newChannel(String name) {
    return Channels.newChannel(OutputStream.nullOutputStream());
  }

  @Override
  public Draft write(String name, byte[] content) {
    return this;
  }

  @Override
  public Draft addAll(Path source) {
    return this;
  }

  @Override
  public Draft reuse(String storageId, String name) {
    return this;
  }

  @Override
  public Draft label(String key, String value) {
    return this;
  }

  @Override
  public Draft metric(String name, double value) {
    metrics.put(name, value);
    return this;
  }

  @Override
  public Draft framework(String framework) {
    return this;
  }

  @Override
  public Draft format(String format) {
    return this;
  }

  @Override
  public Draft markDiverged() {
    diverged = true;
    return this;
  }

  @Override
  public synchronized void close() throws IOException {
    if (directory != null) {
      directory.close();
    }
  }
}
