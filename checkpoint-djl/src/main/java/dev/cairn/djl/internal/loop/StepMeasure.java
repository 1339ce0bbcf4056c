package dev.cairn.djl.internal.loop;

import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.util.Map;
import java.util.concurrent.Callable;

/** The user's way to measure the model after every so many steps. */
public record StepMeasure(long steps, Callable<Map<String, Double>> measure) {
  boolean isDueAt(long step) {
    return step % steps == 0;
  }

  Map<String, Double> take(long step) throws IOException, TranslateException {
    try {
      return Map.copyOf(measure.call());
    } catch (IOException | TranslateException | RuntimeException e) {
      throw e;
    } catch (Exception e) {
      throw new IOException("Cannot measure the model at step " + step + ": " + e, e);
    }
  }
}
