package dev.cairn.spi;

import java.io.IOException;

/** A blob that is to be {@linkplain Backend#copy copied} within its store. */
public interface CopySource {
  /** Returns its key. */
  String key();

  /** Returns the size that it should have. */
  long size();

  /** Returns the CRC32C that it should have. */
  int crc32c();

  /** Reads it through the backend, and throws unless it has the content that it should. */
  void verify() throws IOException;
}
