package dev.cairn;

import java.io.IOException;
import java.util.List;

/**
 * How the ranks of a job agree. Back it with the collective that the job already has. Cairn calls
 * it only from the thread that called an {@code OnAllRanks} method, and with small values.
 */
@FunctionalInterface
public interface Collective {
  /**
   * Waits until every rank has called, and returns all their values in the order of the ranks. The
   * values may differ in length, and may be empty.
   *
   * @throws IOException if a rank has died, or has not called within some time-out
   */
  List<byte[]> allGather(byte[] value) throws IOException;
}
