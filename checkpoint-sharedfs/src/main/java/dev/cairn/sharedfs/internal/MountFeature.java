package dev.cairn.sharedfs.internal;

import java.io.IOException;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * An operation that a mount may lack. Java hides the error number, and the error's text depends on
 * the locale, so only trying tells a mount that lacks an operation from one that failed at it.
 */
final class MountFeature {
  /** Tries the operation again, and returns whether it fails where simpler ones work. */
  interface Probe {
    boolean findsItMissing() throws IOException;
  }

  private static final Logger log = LoggerFactory.getLogger(MountFeature.class);

  private final Supplier<String> explanation;
  private volatile boolean hasWorked;
  private volatile @Nullable String caveat;

  MountFeature(Supplier<String> explanation) {
    this.explanation = explanation;
  }

  void worked() {
    hasWorked = true;
  }

  boolean isMissing() {
    return caveat != null;
  }

  /** Judges a failure. What has worked once is never missing, however often it fails later. */
  synchronized boolean confirmMissing(Probe probe) {
    try {
      if (caveat == null && !hasWorked && probe.findsItMissing()) {
        caveat = explanation.get();
        log.warn(caveat);
      }
    } catch (IOException e) {
      log.debug("The mount fails at more than one operation", e);
    }
    return isMissing();
  }

  Stream<String> caveat() {
    return Stream.ofNullable(caveat);
  }
}
