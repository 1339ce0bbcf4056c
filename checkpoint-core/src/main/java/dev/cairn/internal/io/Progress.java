package dev.cairn.internal.io;

import dev.cairn.ProgressListener;
import org.jspecify.annotations.Nullable;

/** Counts one transfer's bytes for a {@link ProgressListener}. */
public final class Progress {
  public static final Progress NONE = new Progress(null, "", 0);

  private final @Nullable ProgressListener listener;
  private final String id;
  private final long total;
  private long done;

  public Progress(@Nullable ProgressListener listener, String id, long total) {
    this.listener = listener;
    this.id = id;
    this.total = total;
  }

  public void add(long bytes) {
    if (listener != null) {
      synchronized (this) {
        done += bytes;
        listener.progressed(id, done, total);
      }
    }
  }
}
