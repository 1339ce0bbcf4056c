/**
 * Stores and restores training checkpoints. Most programs need only these eight types:
 *
 * <ol>
 *   <li>{@link dev.cairn.StorageManager} opens a store: a directory or a bucket of checkpoints.
 *   <li>{@link dev.cairn.Run} saves and resumes one job's series of checkpoints.
 *   <li>{@link dev.cairn.Draft} takes the files and metrics of a checkpoint that is being saved.
 *   <li>{@link dev.cairn.Checkpoint} gives the files of one that is stored, verified.
 *   <li>{@link dev.cairn.StorageMetadata} has its id, step, labels and metrics.
 *   <li>{@link dev.cairn.RetentionPolicy} says which checkpoints to keep.
 *   <li>{@link dev.cairn.RunReader} reads a run beside its job, to evaluate or to serve.
 *   <li>{@link dev.cairn.Preemption} hears a scheduler's notice, so that the job can save first.
 * </ol>
 *
 * <pre>{@code
 * try (StorageManager storage = StorageManager.open("s3://bucket/exp-7");
 *     Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(3)).build()) {
 *   byte[] state = run.resume(found -> found.readAllBytes("state")).orElse(new byte[0]);
 *   run.save(100, draft -> draft.write("state", state).metric("loss", 0.25));
 * }
 * }</pre>
 *
 * <p>For DJL, start at {@code DjlCheckpointer} in {@code checkpoint-djl}. Only the author of a
 * backend needs {@link dev.cairn.spi}.
 */
@SuppressWarnings("module") // The modules that are named below are built after this one.
module dev.cairn {
  requires com.fasterxml.jackson.core;
  // Preemption reaches sun.misc.Signal by reflection, so neither javac nor jdeps sees this need.
  requires jdk.unsupported;
  requires org.slf4j;
  requires static transitive org.jspecify;

  exports dev.cairn;
  exports dev.cairn.spi;
  exports dev.cairn.internal.handover to
      dev.cairn.cli;
  exports dev.cairn.internal.shared to
      dev.cairn.azure,
      dev.cairn.cli,
      dev.cairn.config,
      dev.cairn.djl,
      dev.cairn.gcs,
      dev.cairn.hadoop,
      dev.cairn.s3,
      dev.cairn.sharedfs,
      dev.cairn.spark,
      dev.cairn.tensors,
      dev.cairn.testkit;
  exports dev.cairn.internal.task to
      dev.cairn.cli,
      dev.cairn.djl,
      dev.cairn.gcs,
      dev.cairn.hadoop,
      dev.cairn.sharedfs,
      dev.cairn.tensors;

  uses dev.cairn.spi.BackendProvider;
}
