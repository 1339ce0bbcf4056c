package dev.cairn.djl;

import ai.djl.translate.TranslateException;
import java.io.IOException;

/** Training that comes before a job's first step, for {@link DjlCheckpointer#warmUp}. */
@FunctionalInterface
public interface WarmUp {
  /** Trains without the checkpointer, as {@code EasyTrain.fit} does. */
  void train() throws IOException, TranslateException;
}
