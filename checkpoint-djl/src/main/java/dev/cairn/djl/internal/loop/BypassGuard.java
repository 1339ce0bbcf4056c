package dev.cairn.djl.internal.loop;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import java.util.AbstractList;
import java.util.ArrayList;
import java.util.List;

/**
 * Stops a trainer that trains without its checkpointer, because nothing is saved then. All open
 * checkpointers of a trainer share one guard, and a call to any of them satisfies it.
 */
final class BypassGuard extends TrainingListenerAdapter {
  /** A script may try out a few batches before it resumes, as it does to time a step. */
  private static final int TRIAL_BATCHES = 100;

  private final Trainer trainer;
  private final List<TrainingListener> usual;
  private final List<String> runs = new ArrayList<>();
  private boolean used;
  private int trialBatches;
  private int epochsSinceUse;
  boolean warmingUp;

  private BypassGuard(Trainer trainer, List<TrainingListener> usual) {
    this.trainer = trainer;
    this.usual = usual;
  }

  static BypassGuard watch(Trainer trainer, String run) {
    List<TrainingListener> listeners = readField(trainer, Trainer.class, "listeners");
    BypassGuard guard =
        listeners instanceof WithGuard watched
            ? watched.guard
            : new BypassGuard(trainer, listeners);
    guard.runs.add(run);
    writeField(trainer, Trainer.class, "listeners", new WithGuard(guard));
    return guard;
  }

  void release(String run) {
    runs.remove(run);
    if (runs.isEmpty()) {
      writeField(trainer, Trainer.class, "listeners", usual);
    }
  }

  /** Notes that the training loop has called the checkpointer. */
  void noteUse() {
    used = true;
    epochsSinceUse = 0;
  }

  @Override
  public void onEpoch(Trainer ignored) {
    epochsSinceUse++;
  }

  @Override
  public void onTrainingBatch(Trainer ignored, BatchData batch) {
    if (warmingUp) {
      return;
    }
    if (isCalledByEasyTrainFit()) {
      throw refusal("EasyTrain.fit", "Call the checkpointer's fit instead");
    } else if (epochsSinceUse > 1 || (!used && ++trialBatches > TRIAL_BATCHES)) {
      throw refusal(
          "a loop that does not call its DjlCheckpointer",
          "Call resume() before the loop, and afterStep() and afterEpoch() in it");
    }
  }

  private IllegalStateException refusal(String culprit, String remedy) {
    return new IllegalStateException(
        "Run %s is being trained by %s, so nothing would be saved. %s. If this is a warm-up, give it to the checkpointer's warmUp"
            .formatted(String.join(" and ", runs), culprit, remedy));
  }

  /** Only the nearest callers count, because one further out is training another trainer. */
  private static boolean isCalledByEasyTrainFit() {
    return StackWalker.getInstance()
        .walk(
            frames ->
                frames
                    .dropWhile(frame -> !frame.getMethodName().equals("notifyListeners"))
                    .skip(1)
                    .takeWhile(frame -> frame.getClassName().equals(EasyTrain.class.getName()))
                    .anyMatch(frame -> frame.getMethodName().equals("fit")));
  }

  /** A view, because the list belongs to the trainer's configuration, which may still add to it. */
  private static final class WithGuard extends AbstractList<TrainingListener> {
    private final BypassGuard guard;

    WithGuard(BypassGuard guard) {
      this.guard = guard;
    }

    @Override
    public TrainingListener get(int index) {
      return index < guard.usual.size() ? guard.usual.get(index) : guard;
    }

    @Override
    public int size() {
      return guard.usual.size() + 1;
    }
  }
}
