package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The shipped batch script, on a real Slurm with two nodes on loopback. It needs root. */
@Tag("external")
class SlurmTest {
  private static final Path CHECKOUT = Path.of("..").toAbsolutePath().normalize();

  @TempDir Path directory;
  private final Deque<Child> daemons = new ArrayDeque<>();
  private final Map<String, String> environment = new HashMap<>();

  @BeforeEach
  void startSlurm() throws IOException {
    Path socket = directory.resolve("munge.socket");
    Path key = directory.resolve("munge.key");
    Child.run(List.of("mungekey", "--create", "--keyfile=" + key));
    start(
            "munged",
            "--foreground",
            "--force",
            "--socket=" + socket,
            "--key-file=" + key,
            "--pid-file=" + directory.resolve("munge.pid"),
            "--seed-file=" + directory.resolve("munge.seed"))
        .await(() -> Files.exists(socket));
    String configuration =
        """
        ClusterName=test
        SlurmctldHost=%1$s(127.0.0.1)
        SlurmctldPort=%3$d
        SlurmUser=root
        AuthInfo=socket=%2$s/munge.socket,cred_expire=5
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        ProctrackType=proctrack/linuxproc
        SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1,batch_sched_delay=0
        MailProg=/bin/true
        ReturnToService=2
        StateSaveLocation=%2$s/state
        SlurmdSpoolDir=%2$s/spool-%%n
        SlurmctldPidFile=%2$s/controller.pid
        SlurmdPidFile=%2$s/%%n.pid
        NodeName=n1 NodeHostname=%1$s NodeAddr=127.0.0.1 Port=%4$d CPUs=1
        NodeName=n2 NodeHostname=%1$s NodeAddr=127.0.0.1 Port=%5$d CPUs=1
        PartitionName=all Nodes=n1,n2 Default=YES State=UP
        """
            .formatted(
                Child.run(List.of("hostname", "-s")).strip(),
                directory,
                Child.freePort(),
                Child.freePort(),
                Child.freePort());
    environment.put(
        "SLURM_CONF", Files.writeString(directory.resolve("slurm.conf"), configuration).toString());
    start("slurmctld", "-D").awaitText("Running as primary controller");
    start("slurmd", "-D", "-N", "n1");
    start("slurmd", "-D", "-N", "n2")
        .await(() -> slurm("sinfo", "-h", "-o", "%t %D").equals("idle 2"));
  }

  private Child start(String... command) throws IOException {
    daemons.push(Child.start(environment, List.of(command)));
    return daemons.peek();
  }

  private String slurm(String... command) throws IOException {
    try (Child child = Child.start(environment, List.of(command))) {
      return child.expect(0).out().strip();
    }
  }

  @AfterEach
  void stopSlurm() throws IOException {
    try {
      slurm("scancel", "--partition=all");
    } finally {
      for (Child daemon : daemons) {
        daemon.close();
      }
    }
  }

  private String submit(String sample, String name) throws IOException {
    environment.putAll(
        Map.of(
            "CAIRN_SAMPLE",
            sample,
            "GLOO_SOCKET_IFNAME",
            "lo",
            "CKPT_DIR",
            directory.resolve(name).toString(),
            "CAIRN_HOME",
            CHECKOUT.toString(),
            "CAIRN_SCRATCH",
            directory.resolve("scratch").toString(),
            // Both nodes are this machine, under names that only Slurm knows.
            "MASTER_ADDR",
            "127.0.0.1",
            "MASTER_PORT",
            Integer.toString(Child.freePort() - 1),
            "OMP_NUM_THREADS",
            "1"));
    return slurm(
        "sbatch",
        "--parsable",
        "--output=" + directory.resolve(name + ".log"),
        CHECKOUT + "/samples/slurm/train.sbatch",
        "--limit",
        "512",
        "--until-epoch",
        "6",
        "--sharded");
  }

  private String log(String name) throws IOException {
    Path log = directory.resolve(name + ".log");
    return Files.exists(log) ? Files.readString(log) : "";
  }

  private boolean isOver(String job) throws IOException {
    LockSupport.parkNanos(200_000_000);
    return slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").matches("COMPLETED|FAILED");
  }

  /** Lightning requeues its job by itself, and torchrun hides the 75 of its ranks. */
  @Tag("torture")
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
    --nodes=2 | python3 | "framework": "lightning", "num_nodes": 2, "devices": 1
    --nodes=1 | torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=PORT | "framework": "transformers"
    """)
  void aTrainerThatIsWarnedSavesAndGoesOnAfterItsRequeue(
      String nodes, String launcher, String settings) throws IOException {
    environment.putAll(
        Map.of(
            "PYTHONPATH",
            CHECKOUT + "/python/src",
            "GLOO_SOCKET_IFNAME",
            "lo",
            "HF_HUB_OFFLINE",
            "1",
            "HF_HUB_DISABLE_TELEMETRY",
            "1",
            "MASTER_ADDR",
            "127.0.0.1",
            "MASTER_PORT",
            Integer.toString(Child.freePort()),
            "OMP_NUM_THREADS",
            "1"));
    Path steps = directory.resolve("steps");
    List<String> command =
        new ArrayList<>(
            List.of(
                "sbatch",
                "--parsable",
                nodes,
                "--ntasks-per-node=1",
                "--output=" + directory.resolve("trainer.log"),
                CHECKOUT + "/samples/slurm/any.sbatch"));
    command.addAll(
        List.of(launcher.replace("PORT", Integer.toString(Child.freePort())).split(" ")));
    command.add(CHECKOUT + "/python/tests/trainer_jobs.py");
    command.add(
        """
      {%1$s, "max_steps": 9, "store": "%2$s/store", "local": "%2$s/local", "result": "%2$s/result",
       "events": {"progress": "%2$s/steps", "pause": 0.7}}"""
            .formatted(settings, directory));
    String job = slurm(command.toArray(String[]::new));
    Child controller = daemons.peek();
    controller.await(() -> Files.exists(steps) || isOver(job));
    slurm("scancel", "--signal=USR1", job);
    controller.await(() -> isOver(job));

    assertThat(log("trainer")).containsSubsequence("on a signal", "Resuming from step");
    assertThat(slurm("scontrol", "show", "job", job)).contains("JobState=COMPLETED", "Restarts=1");
    assertThat(Files.readAllLines(steps)).hasSize(2 * 9).endsWith("9");
  }

  @ParameterizedTest
  @CsvSource({
    "djl, train-distributed, because of SIGUSR1",
    "pytorch, pytorch-train-distributed, Preempted"
  })
  void aJobThatIsSignalledSavesRequeuesAndEndsWithTheSameBits(
      String sample, String run, String notice) throws IOException {
    Child controller = daemons.peek();
    String unbroken = submit(sample, "unbroken");
    controller.await(() -> isOver(unbroken));
    String job = submit(sample, "signalled");
    controller.await(() -> log("signalled").contains("Epoch 1") || isOver(job));
    assertThat(log("signalled")).contains("Epoch 1");
    slurm("scancel", "--signal=USR1", job);
    controller.await(() -> isOver(job));

    assertThat(log("signalled"))
        .containsSubsequence(notice, "Requeueing", "Resumed", "\"total_epochs\":6");
    assertThat(slurm("scontrol", "show", "job", job)).contains("JobState=COMPLETED", "Restarts=1");
    assertThat(Samples.tensors(directory.resolve("signalled"), run))
        .isEqualTo(Samples.tensors(directory.resolve("unbroken"), run));
  }
}
