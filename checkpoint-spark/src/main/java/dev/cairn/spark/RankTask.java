package dev.cairn.spark;

import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.hadoop.HadoopStorageManager;
import dev.cairn.spi.StoreUri;
import java.io.File;
import java.io.IOException;
import java.io.Serializable;
import java.util.concurrent.CompletionException;
import org.apache.hadoop.fs.Path;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.util.SerializableConfiguration;
import scala.Function1;
import scala.collection.Iterator;

/** One rank's task, as an executor runs it. */
record RankTask<T>(
    String store,
    String name,
    SerializableConfiguration hadoop,
    BarrierJob.Setup setup,
    BarrierJob.Rank<T> rank,
    String job,
    int attempt)
    implements Function1<Iterator<Integer>, Iterator<T>>, Serializable {
  /** Each executor has a working directory of its own. */
  static String absolute(String store) {
    StoreUri uri = StoreUri.parse(store);
    return uri.scheme().equals("file") ? new File(uri.path()).getAbsolutePath() : store;
  }

  RankTask<T> again() {
    return new RankTask<>(store, name, hadoop, setup, rank, job, attempt + 1);
  }

  /** Finds on the driver what no further attempt would cure. */
  void check() throws IOException {
    try (StorageManager storage = open()) {
      Run.reader(storage, name);
    }
  }

  private StorageManager open() throws IOException {
    StoreUri uri = StoreUri.parse(store);
    return uri.scheme().equals("hdfs")
        ? HadoopStorageManager.builder(new Path(uri.toString()), hadoop.value()).build()
        : StorageManager.open(store);
  }

  @Override
  public Iterator<T> apply(Iterator<Integer> slot) {
    try {
      // This is the same in Scala 2.12 and 2.13, which the converters are not.
      return scala.collection.Iterator$.MODULE$.single(call(BarrierTaskContext.get()));
    } catch (Exception e) {
      // The driver hears only the first line, and must not try again if it has been replaced.
      for (Throwable cause = e; cause != null; cause = cause.getCause()) {
        if (cause instanceof StaleWriterException) {
          throw new CompletionException(cause);
        }
      }
      throw new CompletionException(e);
    }
  }

  private T call(BarrierTaskContext context) throws Exception {
    try (StorageManager storage = open()) {
      Run.Builder builder = Run.builder(storage, name);
      setup.apply(builder);
      // A late task of an earlier attempt cannot pass a barrier, so it does not claim the run.
      context.barrier();
      try (Run run =
          builder
              .attempt(job, attempt)
              .ranks(Ranks.of(context.partitionId(), context.numPartitions()))
              .build()) {
        // If it was held up just after the first, it does not get to save either.
        context.barrier();
        return rank.call(run);
      }
    }
  }

  @Override
  public String toString() {
    return "a rank of run " + name;
  }
}
