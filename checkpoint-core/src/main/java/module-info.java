/**
 * Stores and restores training checkpoints. Programs use {@link dev.cairn}, and backends implement
 * {@link dev.cairn.spi}.
 */
module dev.cairn {
  requires com.fasterxml.jackson.core;
  // Preemption reaches sun.misc.Signal by reflection, so neither javac nor jdeps sees this need.
  requires jdk.unsupported;
  requires org.slf4j;
  requires static transitive org.jspecify;

  exports dev.cairn;
  exports dev.cairn.spi;

  uses dev.cairn.spi.BackendProvider;
}
