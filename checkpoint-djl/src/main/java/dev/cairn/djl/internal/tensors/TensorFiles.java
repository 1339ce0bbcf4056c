package dev.cairn.djl.internal.tensors;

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
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Where safetensors files are read from: a checkpoint, which verifies them, or a plain directory.
 */
public interface TensorFiles {
  boolean has(String name);

  Set<String> names() throws IOException;

  long size(String name) throws IOException;

  InputStream open(String name) throws IOException;

  void read(String name, long offset, List<ByteBuffer> buffers) throws IOException;

  /** Checks files against their checksums, where there are any. */
  void verify(Set<String> names) throws IOException;

  /** The files of a checkpoint. */
  record InCheckpoint(Checkpoint checkpoint) implements TensorFiles {
    @Override
    public boolean has(String name) {
      return checkpoint.metadata().resources().containsKey(name);
    }

    @Override
    public Set<String> names() {
      return checkpoint.metadata().resources().keySet();
    }

    @Override
    public long size(String name) {
      return checkpoint.metadata().resources().getOrDefault(name, 0L);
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
    public void verify(Set<String> names) throws IOException {
      checkpoint.verify(names::contains);
    }

    @Override
    public String toString() {
      return checkpoint.toString();
    }
  }

  /** The files of a directory. Links are followed, because Hugging Face's cache is made of them. */
  record InDirectory(Path directory) implements TensorFiles {
    @Override
    public boolean has(String name) {
      return Files.isRegularFile(directory.resolve(name));
    }

    @Override
    public Set<String> names() throws IOException {
      try (Stream<Path> entries = Files.list(directory)) {
        return entries.map(entry -> entry.getFileName().toString()).collect(Collectors.toSet());
      }
    }

    @Override
    public long size(String name) throws IOException {
      return Files.size(directory.resolve(name));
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
          while (buffer.hasRemaining()) {
            if (in.read(buffer) < 0) {
              throw new EOFException(directory.resolve(name) + " became shorter while being read");
            }
          }
        }
      }
    }

    @Override
    public void verify(Set<String> names) {}

    @Override
    public String toString() {
      return directory.toString();
    }
  }
}
