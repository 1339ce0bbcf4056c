/**
 * Stores and restores training checkpoints. Programs use {@link dev.cairn}, and backends implement
 * {@link dev.cairn.spi}.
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
