package dev.cairn.internal.shared;

import java.nio.ByteBuffer;

/**
 * Direct memory that starts at a page. A large direct buffer otherwise starts 16 bytes after one,
 * and recent AMD processors copy from the page cache to such an address at a third of their speed.
 */
public final class PageAligned {
  private static final int PAGE = 4096;

  private PageAligned() {}

  public static ByteBuffer allocate(int bytes) {
    return ByteBuffer.allocateDirect(bytes + 2 * PAGE).alignedSlice(PAGE).slice(0, bytes);
  }
}
