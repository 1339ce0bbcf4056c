package dev.cairn.djl.internal.engine;

import java.io.IOException;
import java.nio.ByteBuffer;

/** Takes a piece of a tensor, which is valid only during the call. */
public interface ByteSink {
  void accept(ByteBuffer bytes) throws IOException;
}
