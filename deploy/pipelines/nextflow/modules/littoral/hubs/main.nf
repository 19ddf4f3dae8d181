process LITTORAL_HUBS {
    tag "${meta.id}"
    label 'process_low'

    conda "${moduleDir}/environment.yml"
    container "${ workflow.containerEngine in ['singularity', 'apptainer'] && !task.ext.singularity_pull_docker_container ?
        'littoral-0.3.0-cpu.sif' :
        'littoral:0.3.0-cpu' }"

    input:
    tuple val(meta), path(result, stageAs: 'input/*')

    output:
    tuple val(meta), path("${prefix}/hubs.csv"), emit: hubs
    tuple val(meta), path("${prefix}/result.h5ad"), emit: h5ad
    tuple val(meta), path("${prefix}/report.html"), emit: report, optional: true
    tuple val(meta), path("${prefix}/run.json"), emit: record
    tuple val("${task.process}"), val('littoral'), eval("littoral --version | sed 's/.* //'"), topic: versions, emit: versions_littoral

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}_hubs"
    quoted = prefix.toString().replace("'", "'\\''")
    """
    export LITTORAL_HOME="\${LITTORAL_HOME:-\$PWD/.littoral}"
    export OMP_NUM_THREADS=${task.cpus}

    littoral hubs ${result} --out='${quoted}' ${args}

    # The outputs stand alone, and this store holds a second copy of the data.
    rm -rf .littoral
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}_hubs"
    quoted = prefix.toString().replace("'", "'\\''")
    """
    mkdir -- '${quoted}'
    touch -- '${quoted}'/{hubs.csv,result.h5ad,report.html,run.json}
    """
}
