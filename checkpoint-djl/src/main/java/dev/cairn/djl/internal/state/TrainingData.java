package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;

import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import dev.cairn.djl.IncompatibleCheckpointException;
import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Remembers what training was last given, and compares that with the first data after a resume. A
 * script may change its data as it likes from there on, because it would in an unbroken run too.
 */
public final class TrainingData {
  /**
   * The data of the last epoch that was begun.
   *
   * @param batchSize null if the dataset has no sampler
   * @param redrawn whether the script had given the epoch before it another split
   */
  record Used(
      int epoch,
      @Nullable Integer batchSize,
      int accumulation,
      @Nullable Split split,
      boolean redrawn) {}

  private final TrainingCursor cursor;
  private @Nullable Used last;

  /** The checkpoint that was resumed, until its data has been compared with the script's. */
  private @Nullable String resumed;

  private boolean replaced;

  TrainingData(TrainingCursor cursor) {
    this.cursor = cursor;
  }

  @Nullable Used last() {
    return last;
  }

  void restore(@Nullable Used saved, String checkpoint) {
    last = saved;
    resumed = checkpoint;
    replaced = false;
  }

  /** Returns false if the last data belongs to a later phase than the one that ends here. */
  public boolean wasUsedBefore(int epoch) {
    return last != null && last.epoch() < epoch;
  }

  /**
   * Names what differs from the resumed checkpoint's data, once for each resume.
   *
   * @throws IncompatibleCheckpointException if it is another split, and that is not allowed
   */
  public void compare(
      Dataset training,
      @Nullable Dataset validation,
      int accumulation,
      boolean allowNewSplit,
      Changes changes)
      throws IOException, TranslateException {
    if (resumed == null) {
      return;
    }
    if (training instanceof RandomAccessDataset indexed && cursor.datasetSize >= 0) {
      training.prepare();
      changes.compare("the data size", cursor.datasetSize, indexed.size());
    }
    if (last != null) {
      changes.compare("the batch size", last.batchSize(), batchSize(training));
      changes.compare("the batches in a step", last.accumulation(), accumulation);
      Split before = last.split();
      Split now = Split.of(training);
      // A script that has drawn a new split for one epoch may do so for the next.
      boolean expected = last.redrawn() && cursor.epoch > last.epoch();
      if (before != null
          && now != null
          && !now.continues(before, Split.of(validation))
          && !expected) {
        if (!allowNewSplit) {
          throw new IncompatibleCheckpointException(
              resumed,
              List.of(
                  "it was trained on another split of the data, so examples that are held out now may have been trained on."
                      + " Split as the earlier start did, and call Engine.setRandomSeed before randomSplit."
                      + " If that start had no seed, its split is lost: begin a new run."
                      + " If you mean to change the split, give the builder allowNewSplit(true)"));
        }
        changes.add("the split of the data");
        replaced = true;
      }
    }
    resumed = null;
  }

  /** Notes the data of the epoch that begins, or goes on. */
  public void use(Dataset training, int accumulation) {
    Split split = Split.of(training);
    boolean redrawn =
        last != null
            && !replaced
            && (last.epoch() == cursor.epoch
                ? last.redrawn()
                : split != null && last.split() != null && !split.continues(last.split(), null));
    last = new Used(cursor.epoch, batchSize(training), accumulation, split, redrawn);
    replaced = false;
  }

  private static @Nullable Integer batchSize(Dataset dataset) {
    Sampler sampler =
        dataset instanceof RandomAccessDataset
            ? readField(dataset, RandomAccessDataset.class, "sampler")
            : null;
    return sampler == null ? null : sampler.getBatchSize();
  }
}
