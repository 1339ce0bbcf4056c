package dev.cairn.djl.internal.tensors;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;

/** Fills buffers with the bytes of consecutive tensors, from an offset into the first. */
public interface ByteSource {
  void read(long offset, List<ByteBuffer> buffers) throws IOException;
}
