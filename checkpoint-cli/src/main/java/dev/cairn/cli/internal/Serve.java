package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.StorageManager;
import dev.cairn.cli.internal.serve.Server;
import dev.cairn.cli.internal.serve.Stores;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Holds a run open for the Python client. It has no options, and starts faster without picocli. */
final class Serve extends Subcommand implements Stores {
  private final long script;

  /** Serves the script that has this process id. */
  Serve(CairnCommand cairn, long script) {
    super(cairn);
    this.script = script;
  }

  @Override
  public Integer call() throws IOException {
    new Server(this, terminal().out(), script).run();
    return 0;
  }

  @Override
  public Output run(List<String> arguments) {
    return CairnCommand.runFor(arguments);
  }

  @Override
  public void checkRun(StorageManager storage, String run) throws IOException {
    requireRun(storage, run);
  }

  @Override
  public StorageManager toRead(String store) throws IOException {
    return open(store);
  }

  @Override
  public StorageManager toWrite(String store, @Nullable Path policy) throws IOException {
    policyFile.file = policy;
    return openOrCreate(store);
  }

  @Override
  public Optional<RetentionPolicy> retention(String store, @Nullable Path policy)
      throws IOException {
    policyFile.file = policy;
    return PolicyFile.retention(policyFile.ofPolicy(store));
  }

  @Override
  public RestoreScope restore(
      StorageManager storage,
      String id,
      @Nullable String run,
      @Nullable String metric,
      RetentionPolicy.@Nullable Mode mode)
      throws IOException {
    Choice choice = new Choice();
    choice.run = run;
    choice.metric = metric;
    choice.mode = mode;
    return choice.read(storage, id, Checkpoint::restorePath);
  }
}
