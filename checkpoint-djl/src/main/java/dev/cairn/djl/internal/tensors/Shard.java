package dev.cairn.djl.internal.tensors;

import dev.cairn.Draft;
import dev.cairn.spi.SafetensorsHeader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/**
 * One safetensors file to write. It holds the header's entries itself, so that a background thread
 * can write it without asking an engine for shapes.
 */
public record Shard<T extends NamedTensor>(
    String name, List<T> tensors, List<SafetensorsHeader.Tensor> entries, long dataBytes) {
  public static final String EXTENSION = ".safetensors";

  /** Wider types come first, so that readers which map the file find every tensor aligned. */
  public static <T extends NamedTensor> Shard<T> of(String name, List<T> tensors) {
    List<T> aligned =
        tensors.stream().sorted(Comparator.comparingInt(t -> -t.elementBytes())).toList();
    List<SafetensorsHeader.Tensor> entries = new ArrayList<>();
    long offset = 0;
    for (T tensor : aligned) {
      entries.add(tensor.entryAt(offset));
      offset += tensor.bytes();
    }
    return new Shard<>(name, aligned, entries, offset);
  }

  /** Gives the bytes of a shard's tensors, in their order. */
  public interface Content<T extends NamedTensor> {
    void copyTo(Shard<T> shard, ByteSink sink) throws IOException;
  }

  public void write(Draft draft, Content<T> content) throws IOException {
    byte[] header = SafetensorsHeader.encode(entries);
    try (WritableByteChannel out = draft.newChannel(name, header.length + dataBytes)) {
      out.write(ByteBuffer.wrap(header));
      content.copyTo(this, out::write);
    }
  }
}
