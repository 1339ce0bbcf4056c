package dev.cairn.internal.io;

import dev.cairn.RunListener;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Calls a run's listener, one call at a time, so that nothing it does can harm the run. */
public record Events(RunListener listener) {
  public static final Events NONE = new Events(new RunListener() {});

  private static final Logger log = LoggerFactory.getLogger(Events.class);

  public synchronized void tell(Consumer<RunListener> event) {
    try {
      event.accept(listener);
    } catch (RuntimeException e) {
      log.warn("The run's listener failed", e);
    }
  }
}
