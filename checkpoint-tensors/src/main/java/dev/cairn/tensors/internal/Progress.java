package dev.cairn.tensors.internal;

import dev.cairn.ProgressListener;

/** Counts one job's bytes for a listener. */
public final class Progress {
  private final ProgressListener listener;
  private final String id;
  private final long total;
  private long done;

  public Progress(ProgressListener listener, String id, long total) {
    this.listener = listener;
    this.id = id;
    this.total = total;
  }

  public synchronized void add(long bytes) {
    done += bytes;
    listener.progressed(id, done, total);
  }
}
