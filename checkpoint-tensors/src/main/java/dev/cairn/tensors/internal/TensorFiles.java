package dev.cairn.tensors.internal;

import dev.cairn.Checkpoint;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Where safetensors files are read from: a checkpoint, which verifies them, or a plain directory.
 */
public interface TensorFiles {
  /**
   * Returns the names of the files that start with a directory's, which is empty or ends in '/'.
   */
  Set<String> namesIn(String directory) throws IOException;

  boolean has(String name);

  long size(String name) throws IOException;

  /** Returns the unit in which a file is fetched. */
  int blockSize(String name) throws IOException;

  InputStream open(String name) throws IOException;

  /** Fills buffers, one after the other. Their positions do not move. */
  void read(String name, long offset, List<ByteBuffer> buffers) throws IOException;

  /** The files of a checkpoint. */
  record InCheckpoint(Checkpoint checkpoint) implements TensorFiles {
    @Override
    public Set<String> namesIn(String directory) {
      Set<String> all = checkpoint.metadata().resources().keySet();
      return directory.isEmpty()
          ? all
          : all.stream()
              .filter(name -> name.startsWith(directory))
              .collect(Collectors.toCollection(TreeSet::new));
    }

    @Override
    public boolean has(String name) {
      return checkpoint.metadata().resources().containsKey(name);
    }

    @Override
    public long size(String name) {
      return checkpoint.metadata().resources().getOrDefault(name, 0L);
    }

    @Override
    public int blockSize(String name) throws IOException {
      return checkpoint.blockSize(name);
    }

    @Override
    public InputStream open(String name) throws IOException {
      return Channels.newInputStream(checkpoint.newChannel(name));
    }

    @Override
    public void read(String name, long offset, List<ByteBuffer> buffers) throws IOException {
      checkpoint.read(name, offset, buffers);
    }

    @Override
    public String toString() {
      return checkpoint.toString();
    }
  }

  /** The files of a directory. Links are followed, because Hugging Face's cache is made of them. */
  record InDirectory(Path directory) implements TensorFiles {
    /** The JDK reads into a heap buffer through a native one of the same size, which it keeps. */
    private static final int BYTES_AT_ONCE = 256 << 10;

    @Override
    public Set<String> namesIn(String below) throws IOException {
      try (Stream<Path> entries = Files.list(directory.resolve(below))) {
        return entries
            .map(entry -> below + entry.getFileName())
            .collect(Collectors.toCollection(TreeSet::new));
      }
    }

    @Override
    public boolean has(String name) {
      return Files.isRegularFile(directory.resolve(name));
    }

    @Override
    public long size(String name) throws IOException {
      return Files.size(directory.resolve(name));
    }

    @Override
    public int blockSize(String name) {
      return BYTES_AT_ONCE;
    }

    @Override
    public InputStream open(String name) throws IOException {
      return Files.newInputStream(directory.resolve(name));
    }

    @Override
    public void read(String name, long offset, List<ByteBuffer> buffers) throws IOException {
      try (SeekableByteChannel in = Files.newByteChannel(directory.resolve(name))) {
        in.position(offset);
        for (ByteBuffer buffer : buffers) {
          for (int at = buffer.position(); at < buffer.limit(); ) {
            int count = in.read(buffer.slice(at, Math.min(BYTES_AT_ONCE, buffer.limit() - at)));
            if (count < 0) {
              throw new EOFException(directory.resolve(name) + " became shorter while being read");
            }
            at += count;
          }
        }
      }
    }

    @Override
    public String toString() {
      return directory.toString();
    }
  }
}
