package dev.cairn.djl.internal.loop;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Sampler;
import ai.djl.translate.TranslateException;
import ai.djl.util.RandomUtils;
import dev.cairn.Ranks;
import dev.cairn.djl.internal.state.TrainingCursor;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Iterator;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ExecutorService;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The rest of the current epoch, in an order that depends only on the seed and the epoch. Every
 * rank walks the same global batches and takes its own slice of each, so the position means the
 * same at any world size.
 */
final class EpochBatches implements Iterator<Batch>, AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(EpochBatches.class);

  private final TrainingCursor cursor;
  private final Ranks ranks;
  private final NDManager manager;
  private final Queue<Integer> globalSizes = new ArrayDeque<>();
  private final Iterator<Batch> batches;
  private final boolean prefetching;
  private boolean ended;

  /** How many examples this rank had before the resume, which DJL's count of progress lacks. */
  private long skippedHere;

  EpochBatches(
      Dataset dataset,
      TrainingCursor cursor,
      Ranks ranks,
      NDManager parent,
      @Nullable ExecutorService executor)
      throws IOException, TranslateException {
    if (!(dataset instanceof RandomAccessDataset) && ranks.worldSize() > 1) {
      throw new IllegalArgumentException(
          "Only a RandomAccessDataset can be shared among ranks. Iterate over this rank's data yourself, from position()");
    }
    this.cursor = cursor;
    this.ranks = ranks;
    this.manager = parent.newSubManager();
    this.prefetching = executor != null;
    dataset.prepare();
    batches =
        dataset instanceof RandomAccessDataset indexed
            ? sample(indexed, executor)
            : replay(dataset);
  }

  /** Skips what was trained on by its indices alone, without loading it. */
  private Iterator<Batch> sample(RandomAccessDataset dataset, @Nullable ExecutorService executor)
      throws IOException, TranslateException {

    cursor.datasetSize = dataset.size();
    Sampler own = readField(dataset, RandomAccessDataset.class, "sampler");
    Sampler resumed =
        new Sampler() {
          @Override
          public Iterator<List<Long>> sample(RandomAccessDataset sampled) {
            return new Indices(own, sampled);
          }

          @Override
          public int getBatchSize() {
            return own.getBatchSize();
          }
        };
    return dataset.getData(manager, resumed, executor).iterator();
  }

  /** A stream of batches has no position, so it is run again up to the same place. */
  private Iterator<Batch> replay(Dataset dataset) throws IOException, TranslateException {
    cursor.seedBatch(TrainingCursor.ORDER, -1);
    Iterator<Batch> all = dataset.getData(manager).iterator();
    for (long skipped = 0; skipped < cursor.batch && hasNext(all, skipped); skipped++) {
      next(all, skipped).close();
    }
    return all;
  }

  private boolean hasNext(Iterator<Batch> source, long index) {
    cursor.seedBatch(TrainingCursor.ORDER, index);
    return source.hasNext();
  }

  private Batch next(Iterator<Batch> source, long index) {
    cursor.seedBatch(TrainingCursor.DATA, index);
    return source.next();
  }

  @Override
  public boolean hasNext() {
    if (!manager.isOpen()) {
      return false;
    }
    boolean more = hasNext(batches, cursor.batch);
    if (!more) {
      cursor.seedBatch(TrainingCursor.VALIDATION, 0);
    }
    return more;
  }

  @Override
  public Batch next() {
    Batch batch = next(batches, cursor.batch);
    if (skippedHere > 0) {
      writeField(batch, Batch.class, "progress", batch.getProgress() + skippedHere);
    }
    cursor.batch++;
    cursor.inStep = true;
    cursor.examples += globalSizes.isEmpty() ? batch.getSize() : globalSizes.remove();
    cursor.seedStep();
    return batch;
  }

  @Override
  public void close() {
    // Other threads may still be loading ahead into this manager, so let them finish first.
    ended = true;
    try {
      while (manager.isOpen() && !globalSizes.isEmpty() && prefetching && batches.hasNext()) {
        batches.next().close();
      }
    } finally {
      manager.close();
    }
  }

  /** The dataset's own sampler, with DJL's global generator pinned whenever it runs. */
  private final class Indices implements Iterator<List<Long>> {
    private final Iterator<List<Long>> sampled;
    private long index;

    Indices(Sampler sampler, RandomAccessDataset dataset) {
      RandomUtils.RANDOM.setSeed(cursor.orderSeed(-1));
      sampled = sampler.sample(dataset);
      long skipped = 0;
      while (skipped < cursor.examples && sampled.hasNext()) {
        List<Long> global = nextGlobal();
        skipped += global.size();
        skippedHere += ownSlice(global).size();
      }
      if (skipped != cursor.examples || index != cursor.batch) {
        log.warn(
            "The batches have changed since the checkpoint. Going on from example {} instead of {}",
            skipped,
            cursor.examples);
      }
      cursor.examples = skipped;
      cursor.batch = index;
    }

    private List<Long> nextGlobal() {
      // The batch's transforms come next, and must not draw from the sequence that all ranks share.
      long forTransforms = RandomUtils.RANDOM.nextLong();
      RandomUtils.RANDOM.setSeed(cursor.orderSeed(index++));
      List<Long> global = sampled.next();
      RandomUtils.RANDOM.setSeed(forTransforms);
      return global;
    }

    @Override
    public boolean hasNext() {
      return !ended && sampled.hasNext();
    }

    @Override
    public List<Long> next() {
      List<Long> global = nextGlobal();
      globalSizes.add(global.size());
      return ownSlice(global);
    }

    private List<Long> ownSlice(List<Long> global) {
      int from = (int) ((long) global.size() * ranks.rank() / ranks.worldSize());
      int to = (int) ((long) global.size() * (ranks.rank() + 1) / ranks.worldSize());
      // Every rank must take every step, so in a batch smaller than the world some repeat an
      // example.
      return global.subList(from, Math.min(global.size(), Math.max(to, from + 1)));
    }
  }
}
