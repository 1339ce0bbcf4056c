package dev.cairn.djl.internal.loop;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import java.util.AbstractList;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Warns once if a trainer trains without its checkpointer, because nothing is saved then. */
final class BypassWarning extends TrainingListenerAdapter implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(BypassWarning.class);

  private final Trainer trainer;
  private final String run;
  private final List<TrainingListener> usual;
  private boolean used;
  private int epochsSinceUse;
  private boolean firstOfEpoch = true;
  private boolean warned;

  private BypassWarning(Trainer trainer, String run) {
    this.trainer = trainer;
    this.run = run;
    this.usual = readField(trainer, Trainer.class, "listeners");
  }

  static BypassWarning watch(Trainer trainer, String run) {
    BypassWarning warning = new BypassWarning(trainer, run);
    // A view, because the list belongs to the trainer's configuration, which may still add to it.
    List<TrainingListener> both =
        new AbstractList<>() {
          @Override
          public TrainingListener get(int index) {
            return index < warning.usual.size() ? warning.usual.get(index) : warning;
          }

          @Override
          public int size() {
            return warning.usual.size() + 1;
          }
        };
    writeField(trainer, Trainer.class, "listeners", both);
    return warning;
  }

  /** Notes that the training loop has called the checkpointer. */
  void noteUse() {
    used = true;
    epochsSinceUse = 0;
  }

  @Override
  public void onEpoch(Trainer ignored) {
    epochsSinceUse++;
    firstOfEpoch = true;
  }

  @Override
  public void onTrainingBatch(Trainer ignored, BatchData batch) {
    if (firstOfEpoch && !warned && (!used || epochsSinceUse > 1 || isInEasyTrainFit())) {
      warned = true;
      log.warn(
          "Run {} is being trained without its DjlCheckpointer, so nothing is saved meanwhile. Call the checkpointer's fit instead of EasyTrain.fit. In a loop of your own, call resume(), afterStep() and afterEpoch()",
          run);
    }
    firstOfEpoch = false;
  }

  private static boolean isInEasyTrainFit() {
    return StackWalker.getInstance()
        .walk(
            frames ->
                frames.anyMatch(
                    frame ->
                        frame.getClassName().equals(EasyTrain.class.getName())
                            && frame.getMethodName().equals("fit")));
  }

  @Override
  public void close() {
    // Another checkpointer may have put its own view over this one, and will put this one back.
    warned = true;
    writeField(trainer, Trainer.class, "listeners", usual);
  }
}
